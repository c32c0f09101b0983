#include "train/source/text_choice.hpp"

#include "data/token_file.hpp"
#include "formats/file.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::detail {
namespace {

std::filesystem::path folder_with(const std::filesystem::path& path) {
  return is_folder(path) ? path : path.parent_path();
}

/// If the tokenizer has no token for ending a turn, its own end stands in. A model could not learn to stop otherwise.
std::string chatml_for(const Tokenizer& tokenizer) {
  const std::string end = "<|im_end|>";
  std::string text(ChatFormat::chatml);
  const bool has_end = tokenizer.encode(end, {.special_tokens = true, .whole_text = false}).size() == 1;
  return has_end || !tokenizer.end_id() ? text : text.replace(text.find(end), end.size(), "' + eos_token + '");
}

}  // namespace

TextChoice::TextChoice(const ModelSettings& settings, const ModelPlace& place, const Reporter& reporter)
    : model_(settings.model->empty() ? "the model" : *settings.model),
      tokenizer_name_(*settings.tokenizer),
      chat_{*settings.special_tokens, settings.think.find()},
      reporter_(on_first_process(reporter, settings)),
      raw_(*settings.raw),
      needs_tokenizer_(place.hub.has_value()),
      model_folder_(place.text_folder()),
      weights_folder_(place.folder) {
  if (tokenizer_name_ == "bytes") {
    tokenizer_ = Tokenizer::bytes();
  } else if (names_tokenizer()) {
    const std::optional<HubModel> hub = from_hub(tokenizer_name_, reporter);
    tokenizer_path_ = hub ? hub->folder() : std::filesystem::absolute(tokenizer_name_);
    tokenizer();
    const auto own = model_folder_ ? find_chat_template(*model_folder_) : std::nullopt;
    if (own && !find_chat_template(folder_with(*tokenizer_path_))) templates_ = own;
  } else if (model_folder_ && has_tokenizer(*model_folder_)) {
    tokenizer_path_ = model_folder_;
  }
  if (place.adapter && !place.adapter->has_own_text()) {
    if (auto own = find_chat_template(place.adapter->folder())) templates_ = std::move(own);
  }
  if (settings.chat_template->empty()) return;
  const std::string& name = *settings.chat_template;
  templates_ = {TemplateSource{name == "chatml" ? chatml_for(tokenizer()) : read_file(name), name}};
  chat_format();
}

bool TextChoice::model_reads_bytes() const {
  if (!weights_folder_ || !(Checkpoint::is_at(*weights_folder_) || WeightFolder::has_weights(*weights_folder_)))
    return true;
  if (model_folder_ != weights_folder_ && facts_of(model_folder_.value()).reads_bytes) return true;
  const ModelFacts facts = facts_of(*weights_folder_);
  const auto vocabulary = ModelConfig::read(*weights_folder_).text_settings().find<std::int64_t>("vocab_size");
  return facts.reads_bytes || facts.untrained || (vocabulary && *vocabulary <= Tokenizer::bytes().size());
}

Tokenizer TextChoice::tokenizer() const {
  const std::scoped_lock lock(reading_);
  if (tokenizer_) return *tokenizer_;
  if (tokenizer_path_) return tokenizer_.emplace(Tokenizer::read(*tokenizer_path_));
  if (needs_tokenizer_) {
    throw NoTokenizer(model_ +
                      ": has no tokenizer on the hub, or the offline cache lacks it; name one with --tokenizer");
  }
  if (!model_reads_bytes()) {
    throw NoTokenizer(model_ +
                      ": has trained weights but no tokenizer, so it cannot take text. Name its tokenizer with "
                      "--tokenizer, or give --tokenizer bytes if it was trained on bytes.");
  }
  reporter_.note(model_ + " has no tokenizer, so any text is taken as bytes");
  return tokenizer_.emplace(Tokenizer::bytes());
}

std::optional<ChatFormat> TextChoice::chat_format() const {
  if (raw_) return std::nullopt;
  if (templates_) return ChatFormat(*templates_, tokenizer());
  if (tokenizer_name_ == "bytes" && model_folder_ && has_tokenizer(*model_folder_)) return std::nullopt;
  const std::optional<std::filesystem::path> folder = tokenizer_path_ ? folder_with(*tokenizer_path_) : model_folder_;
  return folder ? ChatFormat::read(*folder, tokenizer()) : std::nullopt;
}

TextOptions TextChoice::text_options() const {
  const std::shared_ptr<const TextChoice> self = shared_from_this();
  TextOptions text{[self] { return self->tokenizer(); }, [self] { return self->chat_format(); }, chat_};
  if (reporter_.on_progress)
    text.on_progress = [self](auto done, auto total) { self->reporter_.on_progress("tokenizing", done, total); };
  return text;
}

bool TextChoice::model_shares(const std::filesystem::path& folder, const char* name) const {
  if (!model_folder_ || !entry_exists(*model_folder_ / name) || !entry_exists(folder / name)) return false;
  return InputFile(*model_folder_ / name).map().bytes == InputFile(folder / name).map().bytes;
}

void TextChoice::apply_to(CompanionFiles& files) const {
  if (names_tokenizer() && tokenizer_path_) files.take_tokenizer(*tokenizer_path_);
  if (names_tokenizer() && !tokenizer_path_ && files.has_tokenizer()) files.drop_tokenizer();
  if (!templates_) return;
  const auto& [usual, tool_use] = *templates_;
  files.set_templates(usual ? &usual->text : nullptr, tool_use ? &tool_use->text : nullptr);
}

std::vector<std::int32_t> TextChoice::end_ids() const {
  std::vector<std::int32_t> ids;
  if (takes_bytes()) return ids;
  try {
    if (const auto id = tokenizer().end_id()) ids.push_back(*id);
    const std::optional<ChatFormat> chat = chat_format();
    if (const auto id = chat ? chat->end_id() : std::nullopt) ids.push_back(*id);
  } catch (const InputError&) {
    return ids;  // The model runs on ids, where tessera does not stop at these either.
  }
  return ids;
}

}  // namespace tessera::detail
