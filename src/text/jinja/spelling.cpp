// Values as text: Python's `str` and `repr`, and `json.dumps`.

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>

#include "text/jinja/value.hpp"
#include "text/unicode.hpp"

namespace tessera::detail::jinja {
namespace {

bool is_printable(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

/// Writes JSON if there is a style, and otherwise Python's `repr`.
class Speller {
 public:
  explicit Speller(const JsonStyle* json) : json_(json) {}

  Text spell(const Value& value) {
    write(value, 0);
    return std::move(out_);
  }

 private:
  /// The escape sequence for a character, or "" if it stands for itself.
  std::string escape(std::int32_t code, char mark) const {
    const std::string_view named = json_ != nullptr ? "\n\r\t\\\b\f" : "\n\r\t\\";
    if (code == mark) return {'\\', mark};
    if (code < 0 || (code >= ' ' && code < 0x7F && code != '\\')) return "";
    if (const std::size_t known = named.find(static_cast<char>(code)); code < 0x80 && known != std::string_view::npos)
      return {'\\', "nrt\\bf"[known]};
    if (json_ == nullptr) {
      if (is_printable(code)) return "";
      return code < 0x100     ? fmt::format("\\x{:02x}", code)
             : code < 0x10000 ? fmt::format("\\u{:04x}", code)
                              : fmt::format("\\U{:08x}", code);
    }
    if (code >= ' ' && !json_->ascii) return "";
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((code - 0x10000) >> 10), 0xDC00 + (code & 0x3FF));
  }

  void quote(const Text& text, const Origin& origin) {
    const std::string_view bytes = text.view();
    const bool apostrophes_only =
        bytes.find('\'') != std::string_view::npos && bytes.find('"') == std::string_view::npos;
    const std::string_view mark = json_ != nullptr || apostrophes_only ? "\"" : "'";
    out_.append(mark, origin);
    std::size_t done = 0;
    for (std::size_t at = 0; at < bytes.size();) {
      const Character next = first_character(bytes.substr(at));
      if (const std::string escaped = escape(next.code, mark[0]); !escaped.empty()) {
        out_.append(text, done, at);
        out_.append(escaped, text.origin_at(at));
        done = at + next.size;
      }
      at += next.size;
    }
    out_.append(text, done, bytes.size());
    out_.append(mark, origin);
  }

  void new_line(std::int64_t depth, const Origin& origin) {
    if (json_ != nullptr && json_->indent) out_.append("\n" + std::string(depth * *json_->indent, ' '), origin);
  }

  void write_container(const Value& value, std::int64_t depth) {
    const bool is_dict = value.kind == Value::Kind::dict;
    const bool is_tuple = value.form == Value::Form::tuple && json_ == nullptr;
    std::vector<const Entry*> entries;
    for (const Entry& entry : *value.entries) entries.push_back(&entry);
    if (is_dict && json_ != nullptr && json_->sorted) std::ranges::sort(entries, {}, &Entry::key);
    out_.append(is_dict ? "{" : is_tuple ? "(" : "[", value.origin);
    for (const Entry* entry : entries) {
      if (entry != entries[0]) out_.append(json_ != nullptr ? json_->comma : ", ", value.origin);
      new_line(depth + 1, value.origin);
      if (is_dict) {
        quote(Text(entry->key, value.origin), value.origin);
        out_.append(json_ != nullptr ? json_->colon : ": ", value.origin);
      }
      write(entry->value, depth + 1);
    }
    if (!entries.empty()) new_line(depth, value.origin);
    out_.append(is_dict ? "}" : !is_tuple ? "]" : entries.size() == 1 ? ",)" : ")", value.origin);
  }

  void write(const Value& value, std::int64_t depth) {
    using enum Value::Kind;
    const bool as_json = json_ != nullptr, is_plain = value.form == Value::Form::plain;
    if (value.kind == string && (as_json || is_plain))
      return quote(*value.text, value.text->size() > 0 ? value.text->origin_at(0) : Origin{});
    if (value.kind == dict || (value.kind == list && (is_plain || value.form == Value::Form::tuple)))
      return write_container(value, depth);
    if (value.kind == none) return out_.append(as_json ? "null" : "None", value.origin);
    if (value.kind == boolean && as_json) return out_.append(value.truth() ? "true" : "false", value.origin);
    if (value.kind == boolean) return out_.append(value.truth() ? "True" : "False", value.origin);
    if (value.kind == integer) return out_.append(std::to_string(value.whole), value.origin);
    if (value.kind == real) return out_.append(value.view(), value.origin);
    if (value.kind == undefined && !as_json) return out_.append("Undefined");
    throw Fault(value.description() + (as_json ? " cannot be written as JSON" : " cannot be written"));
  }

  const JsonStyle* json_;
  Text out_;
};

}  // namespace

Text Value::str() const {
  if (kind == Kind::undefined) return {};
  return kind == Kind::string ? *text : Speller(nullptr).spell(*this);
}

Text json_of(const Value& value, const JsonStyle& style) { return Speller(&style).spell(value); }

}  // namespace tessera::detail::jinja
