#pragma once
// What a row of a data set means.

#include <optional>
#include <string>

#include "text/tokenizer/chat_encoder.hpp"

namespace tessera::detail {

/// Exactly one of `text` and `chat` is set, except for a prompt and a completion that are strings, which have both.
struct JsonRow {
  std::optional<std::string> text{};
  std::optional<std::size_t> prompt_bytes{};  ///< The part of `text` that is not scored.
  std::optional<Chat> chat{};
};

/// Whether the row's `weight` or `train` is 0 or false.
bool is_switched_off(const Json& row);

/// Interprets a row from `shape_row` that is not switched off. Error messages begin with `where`.
JsonRow read_json_row(const Json& row, const std::string& where);

/// The chat that waits for a reply in a row's "prompt" or "messages", whichever `key` is, with the row's system
/// message, tools and documents.
Chat read_open_chat(const Json& row, const std::string& key, const std::string& where);

}  // namespace tessera::detail
