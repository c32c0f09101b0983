#include "text/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace tessera::detail {
namespace {

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

int combining_class(std::int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Appends decomposed characters in their normal form, and clears them.
void flush_normalized(std::vector<std::int32_t>& codes, NormalForm form, std::string& out) {
  // utf8proc's own sorting is quadratic in a run of marks.
  for (auto first = codes.begin(); first != codes.end();) {
    const auto last =
        std::find_if(first + 1, codes.end(), [](std::int32_t code) { return combining_class(code) == 0; });
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
    first = last;
  }
  if (form.composed) {
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes),
                                          static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  for (const std::int32_t code : codes) append_character(out, code);
  codes.clear();
}

}  // namespace

Character first_character(std::string_view text) {
  if (static_cast<unsigned char>(text[0]) < 0x80) return {text[0], 1};
  std::int32_t code = -1;
  const auto size = utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()), std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{};
}

Character last_character(std::string_view text) {
  const std::string_view tail = text.substr(character_start(text, text.size() - 1));
  const Character found = first_character(tail);
  return found.size == tail.size() ? found : Character{};
}

void append_character(std::string& text, std::int32_t code) {
  std::array<std::uint8_t, 4> bytes{};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(code, bytes.data()));
}

std::size_t find_invalid_utf8(std::string_view text) {
  for (std::size_t offset = 0; offset < text.size();) {
    const Character next = first_character(text.substr(offset));
    if (next.code < 0) return offset;
    offset += next.size;
  }
  return std::string_view::npos;
}

std::size_t character_start(std::string_view text, std::size_t offset) {
  for (int step = 0; step < 3 && offset > 0 && offset < text.size() && is_continuation(text[offset]); ++step) --offset;
  return offset;
}

bool is_white_space(std::int32_t code) {
  if (code < 0x86) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool ends_word(std::int32_t before, std::int32_t after) {
  if (before < 0 || after < 0) return false;
  const char left = utf8proc_category_string(before)[0], right = utf8proc_category_string(after)[0];
  return is_white_space(after) ? !is_white_space(before) : right == 'P' && (left == 'L' || left == 'M' || left == 'N');
}

std::string normalized(std::string_view text, NormalForm form) {
  constexpr std::int32_t before_hangul_finals = 0x11A7;  // utf8proc would drop it after a syllable.
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0));
  std::string out;
  out.reserve(text.size());
  std::vector<std::int32_t> codes;
  while (!text.empty()) {
    const Character next = first_character(text);
    // Nothing combines with an ASCII character that follows it.
    if (!codes.empty() && (next.code < 0x80 || next.code == before_hangul_finals)) flush_normalized(codes, form, out);
    if (next.code < 0 || (next.code < 0x80 && (text.size() == 1 || static_cast<unsigned char>(text[1]) < 0x80))) {
      out += text[0];
    } else {
      std::array<std::int32_t, 32> parts{};
      int unused = 0;
      const auto count = utf8proc_decompose_char(next.code, parts.data(), parts.size(), options, &unused);
      codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    }
    text.remove_prefix(next.size);
  }
  flush_normalized(codes, form, out);
  return out;
}

}  // namespace tessera::detail
