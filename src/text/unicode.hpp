#pragma once
// UTF-8 text, character by character.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace tessera::detail {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// A code point and its bytes. A byte that starts no valid one has the code -1 and the size 1.
struct Character {
  std::int32_t code = -1;
  std::size_t size = 1;
};

/// The first character of `text`, which must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

void append_character(std::string& text, std::int32_t code);

/// Where the first byte lies that is not part of a whole character, or `npos`.
std::size_t find_invalid_utf8(std::string_view text);

/// The start of the character that has the byte at `offset`.
std::size_t character_start(std::string_view text, std::size_t offset);

/// Unicode's White_Space.
bool is_white_space(std::int32_t code);

/// Whether white space begins, or punctuation follows a letter or a digit.
bool ends_word(std::int32_t before, std::int32_t after);

struct NormalForm {
  bool compatible = false;  ///< The K of NFKC.
  bool composed = true;
};

/// `text` in a Unicode normal form. Invalid bytes are kept.
std::string normalized(std::string_view text, NormalForm form);

}  // namespace tessera::detail
