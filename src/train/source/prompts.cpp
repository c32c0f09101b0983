// What a source says about generation.
#include <fmt/format.h>

#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "formats/model_files.hpp"
#include "text/tokenizer/preformatted.hpp"
#include "train/source/source_state.hpp"

namespace tessera {

std::vector<std::int32_t> ModelSource::encode_prompt(const std::string& text,
                                                     const std::optional<std::string>& system) const {
  const ChatOptions& how = state_->text->chat_options();
  if (const std::optional<ChatFormat> chat = chat_format()) {
    std::vector<Message> messages{{"user", text}};
    if (system) messages.insert(messages.begin(), {"system", *system});
    return chat->prompt(messages, how);
  }
  if (system) throw InputError("--system needs a chat template; see --chat-template");
  const Tokenizer encoder = tokenizer();
  const bool special_tokens = how.special_tokens || detail::is_preformatted(encoder.parts(), text);
  std::vector<std::int32_t> ids = encoder.encode(text, {.special_tokens = special_tokens});
  detail::drop_repeated_prefix(encoder.parts(), ids);
  return ids;
}

void ModelSource::check_prompt(const std::vector<std::int32_t>& ids) const {
  if (ids.empty()) throw InputError("generate needs at least one token, from --prompt or --prompt-ids");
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
