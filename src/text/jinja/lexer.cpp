#include <algorithm>
#include <charconv>

#include "runtime/refuse.hpp"
#include "text/jinja/syntax.hpp"
#include "text/unicode.hpp"

namespace tessera::detail::jinja {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr std::string_view name_characters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

class Lexer {
 public:
  Lexer(std::string_view source, const std::string& origin) : rest_(source), origin_(origin) {}

  std::vector<Token> run() {
    while (read_text()) {
      const char kind = take(2)[1];
      if (rest_.starts_with('-') || rest_.starts_with('+')) take(1);
      if (kind == '#') {
        skip_comment();
      } else {
        add(kind == '{' ? Token::Kind::open_output : Token::Kind::open_statement, "");
        read_tag(kind == '{' ? "}}" : "%}");
      }
    }
    add(Token::Kind::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) starts_line_ = taken.back() == '\n';
    return taken;
  }
  std::string_view take_all(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }
  void take_spaces() { take(rest_.size() - without_leading_space(rest_).size()); }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  /// Returns whether a tag follows.
  bool read_text() {
    const bool starts_line = starts_line_;
    std::size_t tag = rest_.find('{');
    while (tag != std::string_view::npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0)
      tag = rest_.find('{', tag + 1);
    std::string_view text = take(tag);
    const std::string_view control = rest_.substr(std::min<std::size_t>(rest_.size(), 2), 1);
    if (control == "-") {
      text = without_trailing_space(text);
    } else if (!rest_.empty() && rest_[1] != '{' && control != "+") {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool indents = without_leading_space(text.substr(last_line)).empty();
      if (indents && (last_line > 0 || starts_line)) text = text.substr(0, last_line);
    }
    if (!text.empty()) add(Token::Kind::text, text);
    return !rest_.empty();
  }

  void trim_after(char control, bool is_block) {
    if (control == '-') return take_spaces();
    if (control != '+' && is_block && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == std::string_view::npos) refuse(origin_, "line {}: a comment is not closed", line_);
    const std::string_view comment = take(end + 2);
    trim_after(end > 0 ? comment[end - 1] : ' ', true);
  }

  void read_tag(std::string_view closing) {
    for (int braces = 0;;) {
      take_spaces();
      if (rest_.empty()) refuse(origin_, "line {}: a tag is not closed with {}", line_, closing);
      const char first = rest_[0];
      const std::size_t control = first == '-' || first == '+' ? 1 : 0;
      if (braces == 0 && rest_.substr(control).starts_with(closing)) {
        add(Token::Kind::close, take(control + 2));
        return trim_after(first, closing == "%}");
      }
      braces += first == '{' ? 1 : first == '}' ? -1 : 0;
      if (first == '\'' || first == '"') {
        read_string();
      } else if (digits.find(first) != std::string_view::npos) {
        read_number();
      } else if (name_characters.find(first) != std::string_view::npos) {
        add(Token::Kind::name, take_all(name_characters));
      } else {
        const std::string_view two = rest_.substr(0, 2);
        const bool is_pair = two == "==" || two == "!=" || two == "<=" || two == ">=" || two == "//" || two == "**";
        add(Token::Kind::symbol, take(is_pair ? 2 : first_character(rest_).size));
      }
    }
  }

  void read_number() {
    const bool is_member = tokens_.back().kind == Token::Kind::symbol && tokens_.back().text == ".";
    std::string literal(take_all(digits));
    if (!is_member && rest_.starts_with('.') && rest_.substr(1, 1).find_first_of(digits) == 0) {
      literal += take(1);
      literal += take_all(digits);
    }
    add(Token::Kind::number, literal);
  }

  void read_string() {
    const char mark = take(1)[0];
    std::string text;
    while (!rest_.starts_with(mark)) {
      if (rest_.size() < 2) refuse(origin_, "line {}: a string is not closed", line_);
      const char c = take(1)[0];
      if (c == '\\') {
        read_escape(text);
      } else {
        text += c;
      }
    }
    take(1);
    add(Token::Kind::string, text);
  }

  void read_escape(std::string& text) {
    const char c = take(1)[0];
    if (const std::size_t known = std::string_view("nrtbfva\\'\"").find(c); known != std::string_view::npos) {
      text += "\n\r\t\b\f\v\a\\'\""[known];
    } else if (c == 'x' || c == 'u' || c == 'U') {
      const std::string_view hex = take(c == 'x' ? 2 : c == 'u' ? 4 : 8);
      std::uint32_t code = 0;
      const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
      if (end != hex.data() + hex.size() || code > 0x10FFFF)
        refuse(origin_, "line {}: \\{}{} is no character", line_, c, hex);
      append_character(text, static_cast<std::int32_t>(code));
    } else if (c == 'N' || (c >= '0' && c <= '7') || static_cast<unsigned char>(c) >= 0x80) {
      refuse(origin_, "line {}: an escape by name or in octal, or before a letter beyond ASCII, is not implemented",
             line_);
    } else if (c != '\n') {
      text += {'\\', c};
    }
  }

  std::string_view rest_;
  const std::string& origin_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool starts_line_ = true;
};

}  // namespace

void check_source_size(std::string_view source, const std::string& origin) {
  constexpr std::size_t max_bytes = 256 << 10;
  if (source.size() > max_bytes)
    refuse(origin, "has {} bytes, and the limit for a template is {}", source.size(), max_bytes);
}

std::vector<Token> tokens_of(std::string_view source, const std::string& origin) {
  check_source_size(source, origin);
  if (source.starts_with(byte_order_mark)) source.remove_prefix(byte_order_mark.size());
  if (find_invalid_utf8(source) != std::string_view::npos) refuse(origin, "is not UTF-8 text");
  std::string text;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, origin).run();
}

}  // namespace tessera::detail::jinja
