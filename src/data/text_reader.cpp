#include "data/text_reader.hpp"

#include <algorithm>
#include <utility>

#include "runtime/refuse.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

bool can_become_character(const std::string& start) {
  return start.size() < 4 &&
         (first_character(start + "\x80\x80\x80").code >= 0 || first_character(start + "\xBF\xBF\xBF").code >= 0);
}

}  // namespace

TextReader::TextReader(ByteStream& stream) : stream_(stream) {
  while (stream.peek(byte_order_mark.size()) == byte_order_mark) stream.read(byte_order_mark.size());
}

bool TextReader::append_to(std::string& text) {
  const std::string_view raw = stream_.read(1 << 18);
  if (raw.empty()) return false;
  std::string block = std::exchange(unfinished_, {});
  block.reserve(block.size() + raw.size());
  for (const char c : raw) {
    if (!std::exchange(after_return_, c == '\r') || c != '\n') block += c == '\r' ? '\n' : c;
  }
  const auto line_at = [&](std::size_t place) {
    return line_ + std::ranges::count(std::string_view(block).substr(0, place), '\n');
  };
  const std::size_t zero = block.find('\0'), invalid = find_invalid_utf8(block);
  if (zero < invalid)
    refuse(name(), "line {} has a zero byte, so this is binary or UTF-16; give UTF-8 text or .npy ids", line_at(zero));
  if (invalid != std::string::npos) {
    unfinished_ = block.substr(invalid);
    if (!can_become_character(unfinished_)) {
      refuse(name(), "line {} is not UTF-8; if this is text, convert it, as with 'iconv -f cp1252 -t utf-8'",
             line_at(invalid));
    }
  }
  line_ = line_at(block.size());
  text.append(block, 0, invalid);
  return true;
}

}  // namespace tessera::detail
