// What a source says about generation.
#include <fmt/format.h>

#include <algorithm>

#include "data/byte_stream.hpp"
#include "data/prompt_rows.hpp"
#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "runtime/refuse.hpp"
#include "text/tokenizer/chat_encoder.hpp"
#include "text/tokenizer/preformatted.hpp"
#include "train/source/source_state.hpp"

namespace tessera {
namespace {

/// Reads the tokenizer and parses the chat template once, however many prompts follow.
class PromptEncoder {
 public:
  PromptEncoder(const ModelSource& source, std::optional<std::string> system)
      : tokenizer_(source.tokenizer()),
        chat_(source.chat_format()),
        options_(detail::SourceState::of(source).text->chat_options()),
        system_(std::move(system)) {
    if (system_ && !chat_) throw InputError("--system needs a chat template; see --chat-template");
  }

  std::vector<std::int32_t> encode(const std::string& text) const {
    if (chat_) return encode(detail::Chat::of({{"user", text}}));
    const bool special_tokens = options_.special_tokens || detail::is_preformatted(tokenizer_.parts(), text);
    std::vector<std::int32_t> ids = tokenizer_.encode(text, {.special_tokens = special_tokens});
    detail::drop_repeated_prefix(tokenizer_.parts(), ids);
    return ids;
  }

  std::vector<std::int32_t> encode(const detail::PromptRow& row) const {
    return row.text && !chat_ ? encode(*row.text) : encode(row.chat.value());
  }

 private:
  std::vector<std::int32_t> encode(detail::Chat chat) const {
    if (!chat_) throw InputError("messages, a system message and tools need a chat template; see --chat-template");
    std::vector<detail::Json>& messages = chat.messages.items;
    const std::string& role = messages[0]["role"].text;
    if (system_ && role != "system" && role != "developer")
      messages.insert(messages.begin(), detail::Chat::of({{"system", *system_}}).messages.items[0]);
    return chat_->encoder().prompt(chat, options_);
  }

  Tokenizer tokenizer_;
  std::optional<ChatFormat> chat_;
  ChatOptions options_;
  std::optional<std::string> system_;
};

}  // namespace

std::vector<std::int32_t> ModelSource::encode_prompt(const std::string& text,
                                                     const std::optional<std::string>& system) const {
  return PromptEncoder(*this, system).encode(text);
}

PromptList ModelSource::read_prompts(const std::filesystem::path& file,
                                     const std::optional<std::string>& system) const {
  if (const int processes = settings().place().count; processes > 1 && detail::is_stream(file))
    detail::refuse("--prompts", "{} processes cannot all read a pipe; save the prompts in a file", processes);
  PromptList prompts;
  std::optional<PromptEncoder> encoder;  // A file of ids needs no tokenizer.
  detail::read_prompt_rows(file, [&](const detail::PromptRow& row, const std::string& where) {
    if (system && !row.chat) detail::refuse(where, "has ids, to which --system cannot add a message");
    if (row.chat && !encoder) encoder.emplace(*this, system);
    EncodedPrompt prompt{row.ids, row.chat.has_value()};
    try {
      if (row.chat) prompt.ids = encoder.value().encode(row);
      check_prompt(prompt.ids);
    } catch (const InputError& error) {
      detail::refuse(where, "{}", error.what());
    }
    prompts.add(prompt);
  });
  return prompts;
}

void ModelSource::check_prompt(const std::vector<std::int32_t>& ids) const {
  if (ids.empty()) throw InputError("generate needs at least one token, from --prompt, --prompt-ids or --prompts");
  const std::optional<MediaMarks>& media = state_->description.media;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (media && i > 0) media->require_text(ids[i - 1], ids[i], static_cast<std::int64_t>(i), "the prompt");
    if (ids[i] >= 0 && ids[i] < vocabulary()) continue;
    throw InputError(fmt::format("the prompt's id {} at position {} is outside the vocabulary of {} in {}", ids[i], i,
                                 vocabulary(), config().origin()));
  }
}

GenerateOptions ModelSource::generate_options() const {
  const std::filesystem::path file = folder().value_or("") / detail::model_files::generation_config;
  detail::Json advice = folder() && detail::entry_exists(file) ? detail::Json::read(file) : detail::Json();
  if (advice["do_sample"].text != "true") advice = {};
  return {.temperature = advice["temperature"].as_number().value_or(0.8),
          .top_k = std::max<std::int64_t>(advice["top_k"].as_integer().value_or(0), 0),
          .top_p = advice["top_p"].as_number().value_or(1),
          .seed = *settings().seed,
          .stop_ids = state_->stop_ids()};
}

}  // namespace tessera
