#include <utility>
#include <vector>

#include "io/id_source.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// Follows UTF-8 byte by byte. Text may stop inside a character, as a corpus that was cut to size does.
class Utf8Checker {
 public:
  bool accept(unsigned byte) {
    if (pending_ > 0) {
      --pending_;
      return byte >= std::exchange(least_, 0x80) && byte <= std::exchange(most_, 0xBF);
    }
    if (byte < 0x80) return true;
    pending_ = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
    // These rule out overlong forms, surrogates and code points past the last.
    least_ = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
    most_ = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
    return byte >= 0xC2 && byte <= 0xF4;
  }

 private:
  int pending_ = 0;
  unsigned least_ = 0x80, most_ = 0xBF;
};

// Line ends make ids fewer than bytes, so a sparse table of offsets gives random access without a cleaned copy.
class TextIds final : public IdSource {
 public:
  TextIds(SharedBytes file, const std::string& origin) : text_(std::move(file)) {
    while (text_.bytes.starts_with(byte_order_mark)) text_.bytes.remove_prefix(byte_order_mark.size());
    Utf8Checker checker;
    for (std::size_t offset = 0; offset < text_.bytes.size(); ++size_) {
      if (size_ % ids_per_offset == 0) offsets_.push_back(offset);
      const unsigned byte = next(offset);
      if (byte == 0) {
        refuse(origin, "line {} has a zero byte, so this is binary or UTF-16; give UTF-8 text or .npy ids",
               line(size_));
      }
      if (!checker.accept(byte)) {
        refuse(origin, "line {} is not UTF-8; if this is text, convert it, as with 'iconv -f cp1252 -t utf-8'",
               line(size_));
      }
    }
  }

  std::int64_t size() const override { return size_; }

  void read(std::int64_t first, std::span<std::int64_t> out) const override {
    std::size_t offset = offsets_[first / ids_per_offset];
    for (std::int64_t skipped = 0; skipped < first % ids_per_offset; ++skipped) next(offset);
    for (std::int64_t& id : out) id = next(offset);
  }

  std::string describe(std::int64_t id, std::int64_t position) const override {
    return fmt::format("byte-level id {} at position {} (line {})", id, position, line(position));
  }

 private:
  static constexpr std::int64_t ids_per_offset = 4096;

  unsigned next(std::size_t& offset) const {
    const auto byte = static_cast<unsigned char>(text_.bytes[offset++]);
    if (byte != '\r') return byte;
    if (text_.bytes.substr(offset).starts_with('\n')) ++offset;
    return '\n';
  }

  std::int64_t line(std::int64_t position) const {
    std::int64_t number = 1;
    for (std::size_t offset = 0; position > 0; --position) number += next(offset) == '\n' ? 1 : 0;
    return number;
  }

  SharedBytes text_;
  std::vector<std::size_t> offsets_;
  std::int64_t size_ = 0;
};

}  // namespace

std::unique_ptr<IdSource> open_text_ids(SharedBytes file, const std::string& origin) {
  return std::make_unique<TextIds>(std::move(file), origin);
}

}  // namespace tessera::detail
