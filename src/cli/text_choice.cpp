#include "cli/text_choice.hpp"

#include <utility>

#include "cli/console.hpp"
#include "cli/downloads.hpp"
#include "data/token_file.hpp"
#include "formats/file.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::cli {
namespace {

std::filesystem::path folder_with(const std::filesystem::path& path) {
  return detail::is_folder(path) ? path : path.parent_path();
}

/// If the tokenizer has no token for ending a turn, its own end stands in. A model could not learn to stop otherwise.
std::string chatml_for(const Tokenizer& tokenizer) {
  const std::string end = "<|im_end|>";
  std::string text(ChatFormat::chatml);
  const bool has_end = tokenizer.encode(end, {.special_tokens = true, .whole_text = false}).size() == 1;
  return has_end || !tokenizer.end_id() ? text : text.replace(text.find(end), end.size(), "' + eos_token + '");
}

}  // namespace

TextChoice::TextChoice(const CommonOptions& options, std::optional<std::filesystem::path> model_folder,
                       bool is_from_hub)
    : options_(options.text),
      model_(options.model),
      speaks_(options.place().index == 0),
      needs_tokenizer_(is_from_hub),
      model_folder_(std::move(model_folder)) {
  if (options_.tokenizer == "bytes") {
    tokenizer_ = Tokenizer::bytes();
  } else if (names_tokenizer()) {
    const std::optional<HubModel> hub = from_hub(options_.tokenizer);
    tokenizer_path_ = hub ? hub->folder() : std::filesystem::absolute(options_.tokenizer);
    tokenizer();
    const auto own = model_folder_ ? detail::find_chat_template(*model_folder_) : std::nullopt;
    if (own && !detail::find_chat_template(folder_with(*tokenizer_path_))) templates_ = own;
  } else if (model_folder_ && has_tokenizer(*model_folder_)) {
    tokenizer_path_ = model_folder_;
  }
  if (options_.chat_template.empty()) return;
  const std::string& name = options_.chat_template;
  templates_ = {detail::TemplateSource{name == "chatml" ? chatml_for(tokenizer()) : detail::read_file(name), name}};
  chat_format();
}

bool TextChoice::model_reads_bytes() const {
  if (!model_folder_ || !(Checkpoint::is_at(*model_folder_) || WeightFolder::has_weights(*model_folder_))) return true;
  const detail::ModelFacts facts = detail::facts_of(*model_folder_);
  const auto vocabulary = ModelConfig::read(*model_folder_).text_settings().find<std::int64_t>("vocab_size");
  return facts.reads_bytes || facts.untrained || (vocabulary && *vocabulary <= Tokenizer::bytes().size());
}

Tokenizer TextChoice::tokenizer() const {
  if (tokenizer_) return *tokenizer_;
  if (tokenizer_path_) return tokenizer_.emplace(Tokenizer::read(*tokenizer_path_));
  if (needs_tokenizer_) {
    throw detail::NoTokenizer(
        model_ + ": has no tokenizer on the hub, or the offline cache lacks it; name one with --tokenizer");
  }
  if (!model_reads_bytes()) {
    throw detail::NoTokenizer(model_ +
                              ": has trained weights but no tokenizer, so it cannot take text. Name its tokenizer with "
                              "--tokenizer, or give --tokenizer bytes if it was trained on bytes.");
  }
  if (speaks_) note(model_ + " has no tokenizer, so any text is taken as bytes");
  return tokenizer_.emplace(Tokenizer::bytes());
}

std::optional<ChatFormat> TextChoice::chat_format() const {
  if (options_.raw) return std::nullopt;
  if (templates_) return ChatFormat(*templates_, tokenizer());
  if (options_.tokenizer == "bytes" && model_folder_ && has_tokenizer(*model_folder_)) return std::nullopt;
  const std::optional<std::filesystem::path> folder = tokenizer_path_ ? folder_with(*tokenizer_path_) : model_folder_;
  return folder ? ChatFormat::read(*folder, tokenizer()) : std::nullopt;
}

TextOptions TextChoice::text_options() const {
  TextOptions text{[this] { return tokenizer(); }, [this] { return chat_format(); }, options_.chat};
  if (!speaks_) return text;
  text.on_progress = [bar = std::make_shared<MegabyteBar>()](std::int64_t done, std::int64_t total) {
    bar->update("tokenizing", done, total);
  };
  return text;
}

bool TextChoice::model_shares(const std::filesystem::path& folder, const char* name) const {
  if (!model_folder_ || !detail::entry_exists(*model_folder_ / name) || !detail::entry_exists(folder / name))
    return false;
  return detail::InputFile(*model_folder_ / name).map().bytes == detail::InputFile(folder / name).map().bytes;
}

void TextChoice::apply_to(detail::CompanionFiles& files) const {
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

}  // namespace tessera::cli
