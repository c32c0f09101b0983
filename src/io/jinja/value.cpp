#include "io/jinja/value.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "io/unicode.hpp"

namespace tessera::detail::jinja {
namespace {

using Kind = Value::Kind;

void write_quoted(std::string_view text, char mark, std::string& out) {
  out += mark;
  for (const char c : text) {
    const std::size_t known = std::string_view(mark == '"' ? "\n\r\t\\\b\f" : "\n\r\t\\").find(c);
    if (c == mark || known != std::string_view::npos) {
      out += {'\\', c == mark ? c : "nrt\\bf"[known]};
    } else if (static_cast<unsigned char>(c) < 0x20) {
      append_text(out, mark == '"' ? fmt::format("\\u{:04x}", int{c}) : fmt::format("\\x{:02x}", int{c}));
    } else {
      out += c;
    }
  }
  append_text(out, {&mark, 1});
}

/// Writes JSON, or else Python's `repr`.
struct Spelling {
  bool as_json;
  std::int64_t indent;
  std::string out{};

  void quote(std::string_view text) {
    const bool apostrophes_only = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos;
    write_quoted(text, as_json || apostrophes_only ? '"' : '\'', out);
  }

  void new_line(std::int64_t depth) {
    if (indent >= 0) append_text(out, "\n" + std::string(depth * indent, ' '));
  }

  void write(const Value& value, std::int64_t depth) {
    if (value.kind == Kind::string) return quote(value.text);
    if (value.kind == Kind::none && as_json) return append_text(out, "null");
    if (value.kind == Kind::boolean && as_json) return append_text(out, value.whole != 0 ? "true" : "false");
    if (value.kind == Kind::undefined && as_json) throw Fault(value.description() + " cannot be written as JSON");
    if (value.kind != Kind::list && value.kind != Kind::dict) return append_text(out, value.str());
    out += value.kind == Kind::list ? '[' : '{';
    for (const Entry& entry : *value.entries) {
      if (&entry != value.entries->data()) out += indent < 0 ? ", " : ",";
      new_line(depth + 1);
      if (value.kind == Kind::dict) {
        quote(entry.key);
        out += ": ";
      }
      write(entry.value, depth + 1);
    }
    if (!value.entries->empty()) new_line(depth);
    append_text(out, value.kind == Kind::list ? "]" : "}");
  }
};

}  // namespace

void check_bytes(std::size_t bytes) {
  if (bytes > max_value_bytes) throw Fault(fmt::format("a value outgrows {} bytes", max_value_bytes));
}

void append_text(std::string& text, std::string_view more) {
  check_bytes(text.size() + more.size());
  text += more;
}

std::size_t find_text(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found = ::memmem(text.data(), text.size(), part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

std::vector<std::uint32_t> character_offsets(std::string_view text) {
  std::vector<std::uint32_t> offsets{0};
  offsets.reserve(text.size() + 1);
  while (offsets.back() < text.size())
    offsets.push_back(static_cast<std::uint32_t>(offsets.back() + first_character(text.substr(offsets.back())).size));
  return offsets;
}

const Value* find_entry(const Entries& entries, std::string_view key) {
  const auto found = std::ranges::find(entries, key, &Entry::key);
  return found != entries.end() ? &found->value : nullptr;
}

void set_entry(Entries& entries, std::string_view key, Value value) {
  const auto found = std::ranges::find(entries, key, &Entry::key);
  if (found == entries.end() && entries.size() >= max_keys)
    throw Fault(fmt::format("there are more than {} names or keys", max_keys));
  (found != entries.end() ? *found : entries.emplace_back(Entry{std::string(key), {}})).value = std::move(value);
}

Value Value::string(std::string value) {
  check_bytes(value.size());
  return {Kind::string, 0, std::move(value)};
}

Value Value::container(Kind kind, Entries entries) {
  if (entries.size() > max_items) throw Fault(fmt::format("a list outgrows {} items", max_items));
  if (kind != Kind::list && entries.size() > max_keys) throw Fault(fmt::format("a dict outgrows {} keys", max_keys));
  std::int64_t depth = 1;
  std::size_t inner = 0;
  for (const Entry& entry : entries) {
    inner += sizeof(Entry) + entry.key.size() + entry.value.bytes();
    // Only a namespace can change, so this also rules out cycles.
    if (entry.value.kind == Kind::space) throw Fault("a namespace inside another value is not implemented");
    if (entry.value.entries) depth = std::max(depth, entry.value.whole + 1);
  }
  if (depth > 64) throw Fault("values are nested more than 64 deep");
  check_bytes(inner);
  return {kind, depth, "", std::make_shared<Entries>(std::move(entries)), nullptr, inner};
}

Value Value::list(Entries entries) { return container(Kind::list, std::move(entries)); }

Value Value::from(const Json& json) {
  if (json.kind == Json::Kind::null) return none();
  if (json.kind == Json::Kind::boolean) return boolean(json.text == "true");
  if (json.kind == Json::Kind::string) return string(json.text);
  if (json.kind == Json::Kind::number) {
    const std::optional<std::int64_t> exact = json.as_integer();
    if (exact && json.text.find_first_of(".eE") == std::string::npos) return integer(*exact);
    std::string shortest = fmt::format("{}", json.as_number().value_or(0));
    if (shortest.find_first_of(".e") == std::string::npos) shortest += ".0";
    return {Kind::real, 0, json.text.find_first_of(".eE") == std::string::npos ? json.text : shortest};
  }
  Entries entries;
  for (const Json& item : json.items) entries.push_back({item.key, from(item)});
  return container(json.kind == Json::Kind::array ? Kind::list : Kind::dict, std::move(entries));
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (kind == Kind::string) return !text.empty();
  return kind == Kind::space || kind == Kind::macro || (entries && !entries->empty());
}

double Value::number() const {
  return kind == Kind::real ? Json{Json::Kind::number, text}.as_number().value_or(0) : static_cast<double>(index());
}

std::int64_t Value::index() const {
  if (!is_whole()) throw Fault("a whole number is needed, not " + description());
  return whole;
}

const std::string& Value::characters() const {
  if (kind != Kind::string) throw Fault("a string is needed, not " + description());
  return text;
}

std::shared_ptr<const Entries> Value::items() const {
  if (kind == Kind::list) return entries;
  Entries found;
  if (kind == Kind::dict) {
    for (const Entry& entry : *entries) found.push_back({"", string(entry.key)});
  } else if (kind == Kind::string) {
    for (std::string_view rest = text; !rest.empty() && found.size() <= max_items;
         rest.remove_prefix(found.back().value.text.size())) {
      found.push_back({"", string(std::string(rest.substr(0, first_character(rest).size)))});
    }
  } else if (kind != Kind::undefined) {
    throw Fault(description() + " has no items");
  }
  return list(std::move(found)).entries;
}

Value Value::at(const Value& key) const {
  if (kind == Kind::undefined) throw Fault(fmt::format("{} has no '{}'", description(), key.str()));
  if ((kind == Kind::dict || kind == Kind::space) && key.kind == Kind::string) {
    if (const Value* found = find_entry(*entries, key.text)) return *found;
  } else if ((kind == Kind::list || kind == Kind::string) && key.is_whole()) {
    const std::vector<std::uint32_t> offsets = character_offsets(text);
    const std::int64_t size = kind == Kind::list ? std::ssize(*entries) : std::ssize(offsets) - 1;
    const std::int64_t place = key.whole < 0 ? key.whole + size : key.whole;
    if (place >= 0 && place < size) {
      return kind == Kind::list ? (*entries)[place].value
                                : string(text.substr(offsets[place], offsets[place + 1] - offsets[place]));
    }
  }
  return undefined(key.str());
}

std::string Value::str() const {
  switch (kind) {
    case Kind::undefined: return "";
    case Kind::none: return "None";
    case Kind::boolean: return whole != 0 ? "True" : "False";
    case Kind::integer: return std::to_string(whole);
    case Kind::real:
    case Kind::string: return text;
    case Kind::space:
    case Kind::macro: throw Fault(description() + " cannot be written");
    default: break;
  }
  Spelling spelling{false, -1};
  spelling.write(*this, 0);
  return spelling.out;
}

std::string Value::json(std::int64_t indent) const {
  Spelling spelling{true, std::min<std::int64_t>(indent, 64)};
  spelling.write(*this, 0);
  return spelling.out;
}

std::string Value::description() const {
  constexpr const char* names[] = {"",         "none",   "a boolean", "an integer",  "a number",
                                   "a string", "a list", "a dict",    "a namespace", "a macro"};
  return kind == Kind::undefined ? fmt::format("the undefined '{}'", text) : names[static_cast<int>(kind)];
}

bool equal(const Value& a, const Value& b) {
  if (a.is_number() && b.is_number())
    return a.is_whole() && b.is_whole() ? a.whole == b.whole : a.number() == b.number();
  if (a.kind != b.kind) return false;
  if (a.kind == Kind::string) return a.text == b.text;
  if (a.entries == b.entries) return a.definition == b.definition;
  if (a.kind == Kind::space || a.entries->size() != b.entries->size()) return false;
  for (std::size_t i = 0; i < a.entries->size(); ++i) {
    const Entry& entry = (*a.entries)[i];
    const Value* other = a.kind == Kind::list ? &(*b.entries)[i].value : find_entry(*b.entries, entry.key);
    if (other == nullptr || !equal(entry.value, *other)) return false;
  }
  return true;
}

}  // namespace tessera::detail::jinja
