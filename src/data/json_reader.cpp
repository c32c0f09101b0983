// Finds where each row of a JSON file starts and ends, so that the parser never holds more than one.

#include <algorithm>
#include <utility>

#include "data/row_readers.hpp"
#include "data/text_reader.hpp"
#include "runtime/refuse.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

class JsonSplitter {
 public:
  JsonSplitter(TextReader& reader, const TakeRow& take) : reader_(reader), take_(take) {}

  void run() {
    if (!skip_space()) return;
    if (text_[at_] == '[') return read_arrays();
    const std::string_view first = ahead(line_size());
    const bool is_indented = first[0] == '{' && first.find_last_of("{[,") == first.find_last_not_of(" \t");
    do {
      is_indented ? take_value() : take_line();
    } while (skip_space());
  }

 private:
  std::string place() const { return fmt::format("{}: line {}", reader_.name(), line_); }
  std::string_view ahead(std::size_t count) const { return std::string_view(text_).substr(at_, count); }

  /// Whether there is a byte `distance` ahead, reading more if need be.
  bool has(std::size_t distance) {
    while (at_ + distance >= text_.size()) {
      if (std::cmp_greater(distance, max_json_bytes))
        refuse(place(), "has a row of more than {} bytes, which is the limit for JSON", max_json_bytes);
      text_.erase(0, std::exchange(at_, 0));
      if (reader_.append_to(text_)) continue;
      if (!reader_.unfinished().empty()) refuse(place(), "is not UTF-8 at its end, so the file may be truncated");
      return false;
    }
    return true;
  }

  /// Skips white space, and the byte order marks of concatenated files. Returns false at the end.
  bool skip_space() {
    while (has(0)) {
      const char c = text_[at_];
      const bool is_mark = c == byte_order_mark[0] && ahead(3) == byte_order_mark;
      if (c != ' ' && c != '\t' && c != '\n' && !is_mark) return true;
      line_ += c == '\n' ? 1 : 0;
      at_ += is_mark ? byte_order_mark.size() : 1;
    }
    return false;
  }

  std::size_t line_size() {
    std::size_t size = 0;
    for (; has(size); size = text_.size() - at_) {
      if (const std::size_t end = text_.find('\n', at_ + size); end != std::string::npos) return end - at_;
    }
    return size;
  }

  /// The size of the next value if it is valid JSON. Otherwise it is some size that the parser then refuses.
  std::size_t value_size() {
    std::int64_t depth = 0;
    bool in_string = false, is_escaped = false;
    std::size_t size = 0;
    while (has(size)) {
      const char c = text_[at_ + size++];
      if (in_string) {
        if (c == '\n') break;
        in_string = is_escaped || c != '"';
        is_escaped = !is_escaped && c == '\\';
      } else if (depth == 0 && size > 1 && (c == ',' || c == ']' || c == '\n')) {
        return size - 1;
      } else if (c == '{' || c == '[') {
        ++depth;
      } else if (c == '}' || c == ']') {
        if (--depth <= 0) break;
      } else {
        in_string = c == '"';
      }
    }
    return size;
  }

  void take_line() {
    const std::string_view line = ahead(line_size());
    const std::string where = place();
    take_(Json::parse_line(line, where), where);
    at_ += line.size();
  }

  void take_value() {
    const std::string_view value = ahead(value_size());
    const std::string where = fmt::format("{}, row {}", place(), ++rows_);
    const std::int64_t lines = std::ranges::count(value, '\n');
    take_(lines == 0 ? Json::parse_line(value, where) : parse_lines(value, where), where);
    at_ += value.size();
    line_ += lines;
  }

  Json parse_lines(std::string_view value, const std::string& where) const try {
    return Json::parse(value, where);
  } catch (const InputError&) {
    // With the lines before it as blank ones, the parser's message counts from the start of the file.
    if (line_ + std::ssize(value) < max_json_bytes) Json::parse(std::string(line_ - 1, '\n').append(value), where);
    throw;
  }

  char next_in_array() {
    if (!skip_space()) refuse(place(), "ends after row {} without the array's ']', so it is truncated", rows_);
    return text_[at_];
  }

  void read_arrays() {
    do {
      if (text_[at_++] != '[') refuse(place(), "has more after the array's ']'");
      while (next_in_array() != ']') {
        take_value();
        if (next_in_array() == ']') break;
        if (text_[at_++] != ',') refuse(place(), "not valid JSON: a comma is missing after row {}", rows_);
      }
      ++at_;
    } while (skip_space());
  }

  TextReader& reader_;
  const TakeRow& take_;
  std::string text_;
  std::size_t at_ = 0;
  std::int64_t line_ = 1, rows_ = 0;
};

}  // namespace

void read_json_rows(TextReader& reader, const TakeRow& take) { JsonSplitter(reader, take).run(); }

}  // namespace tessera::detail
