#pragma once
// What a row of JSON Lines means.

#include <optional>
#include <string>

#include "io/tokenizer/chat_encoder.hpp"

namespace tessera::detail {

/// Exactly one of `text` and `chat` is set, except for a prompt and a completion that are strings, which have both.
struct JsonRow {
  std::optional<std::string> text{};
  std::optional<std::size_t> prompt_bytes{};  ///< The part of `text` that is not scored.
  std::optional<Chat> chat{};
};

/// `where` begins the messages.
JsonRow read_json_row(std::string_view line, const std::string& where);

/// Whether the line is an object with a key that such a row has.
bool looks_like_json_row(std::string_view line);

}  // namespace tessera::detail
