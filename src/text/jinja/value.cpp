#include "text/jinja/value.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "text/unicode.hpp"

namespace tessera::detail::jinja {
namespace {

bool has_word(std::string_view words, std::string_view word) {
  for (std::size_t at = words.find(word); !word.empty() && at != std::string_view::npos;
       at = words.find(word, at + 1)) {
    if (at > 0 && words[at - 1] == ' ' && words.substr(at + word.size()).starts_with(' '))
      return word.find(' ') == std::string_view::npos;
  }
  return false;
}

/// The attribute that the value's Python type has under this name. Jinja's sandbox hides those that change a dict.
std::optional<Value> python_attribute(const Value& value, std::string_view name) {
  using enum Value::Kind;
  constexpr std::string_view of_string =
      " capitalize casefold center count encode endswith expandtabs find format format_map index isalnum isalpha "
      "isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace istitle isupper join ljust lower "
      "lstrip maketrans partition removeprefix removesuffix replace rfind rindex rjust rpartition rsplit rstrip split "
      "splitlines startswith strip swapcase title translate upper zfill ";
  if (value.kind == dict && has_word(" clear pop popitem setdefault update ", name)) return Value::undefined(name);
  if ((value.kind == dict && has_word(" copy fromkeys get items keys values ", name)) ||
      (value.kind == string && has_word(of_string, name)) || (value.is_indexed() && has_word(" count index ", name)) ||
      (value.kind == list && value.form == Value::Form::plain && name == "copy")) {
    return Value::named(function, name);
  }
  if ((value.is_number() && has_word(" real imag numerator denominator conjugate ", name)) ||
      (value.form == Value::Form::range && has_word(" start stop step ", name)) || value.definition != nullptr) {
    throw Fault(fmt::format("'{}' of {} is not implemented", name, value.description()));
  }
  return std::nullopt;
}

Value number_from(const Json& json) {
  const bool is_whole = json.text.find_first_of(".eE") == std::string::npos;
  if (const std::optional<std::int64_t> exact = json.as_integer(); exact && is_whole) return Value::integer(*exact);
  if (is_whole) return Value::named(Value::Kind::real, json.text);
  const std::optional<double> number = json.as_number();
  if (!number || !std::isfinite(*number)) throw Fault("a number is too large");
  std::string shortest = fmt::format("{}", *number);
  if (shortest.find_first_of(".e") == std::string::npos) shortest += ".0";
  return Value::named(Value::Kind::real, shortest);
}

}  // namespace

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

Value Value::string(Text value, Form form) {
  return {.kind = Kind::string, .form = form, .text = std::make_shared<Text>(std::move(value))};
}

Value Value::container(Kind kind, Entries entries, const Origin& origin) {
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
  return {kind, Form::plain, depth, nullptr, std::make_shared<Entries>(std::move(entries)), nullptr, inner, origin};
}

Value Value::list(Entries entries, Form form) {
  // A generator has one more entry, which goes when it is read. Copies of the value share that.
  if (form == Form::generator) entries.push_back({"unread", {}});
  Value value = container(Kind::list, std::move(entries));
  value.form = form;
  return value;
}

Value Value::from(const Json& json, const Origin& origin) {
  if (json.kind == Json::Kind::string) return string(json.text, origin);
  if (json.kind == Json::Kind::array || json.kind == Json::Kind::object) {
    Entries entries;
    entries.reserve(json.items.size());
    for (const Json& item : json.items)
      entries.push_back({json.kind == Json::Kind::object ? item.key : "", from(item, origin)});
    return container(json.kind == Json::Kind::array ? Kind::list : Kind::dict, std::move(entries), origin);
  }
  Value value = !json ? none() : json.kind == Json::Kind::boolean ? boolean(json.text == "true") : number_from(json);
  value.origin = origin;
  return value;
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (kind == Kind::string) return !view().empty();
  return kind == Kind::space || kind == Kind::function || form == Form::generator || (entries && !entries->empty());
}

double Value::number() const {
  if (kind != Kind::real) return static_cast<double>(index());
  return Json{Json::Kind::number, std::string(view())}.as_number().value_or(0);
}

std::int64_t Value::index() const {
  if (!is_whole()) throw Fault("a whole number is needed, not " + description());
  return whole;
}

const Text& Value::characters() const {
  if (kind != Kind::string) throw Fault("a string is needed, not " + description());
  return *text;
}

std::shared_ptr<const Entries> Value::items() const {
  if (form == Form::generator) {
    if (entries->empty()) throw Fault("reading a generator twice is not implemented; put '| list' after it");
    entries->pop_back();
    return std::make_shared<Entries>(std::exchange(*entries, {}));
  }
  if (kind == Kind::list) return entries;
  Entries found;
  if (kind == Kind::dict) {
    for (const Entry& entry : *entries) found.push_back({"", string(entry.key, origin)});
  } else if (kind == Kind::string) {
    for (std::size_t start = 0, end = 0; start < text->size() && found.size() <= max_items; start = end) {
      end = start + first_character(view().substr(start)).size;
      found.push_back({"", string(text->substr(start, end))});
    }
  } else if (kind != Kind::undefined) {
    throw Fault(description() + " has no items");
  }
  return list(std::move(found)).entries;
}

Value Value::at(const Value& key) const {
  if (kind == Kind::undefined) throw Fault(fmt::format("{} has no '{}'", description(), key.str().view()));
  if (key.kind == Kind::string) {
    const Value* found = kind == Kind::dict || kind == Kind::space ? find_entry(*entries, key.view()) : nullptr;
    if (found != nullptr) return *found;
    return python_attribute(*this, key.view()).value_or(Value{.text = key.text});
  }
  if ((is_indexed() || kind == Kind::string) && key.is_whole()) {
    const std::vector<std::uint32_t> offsets = character_offsets(view());
    const std::int64_t size = kind == Kind::list ? std::ssize(*entries) : std::ssize(offsets) - 1;
    const std::int64_t place = key.whole < 0 ? key.whole + size : key.whole;
    if (place >= 0 && place < size) {
      return kind == Kind::list ? (*entries)[place].value
                                : string(text->substr(offsets[place], offsets[place + 1]), form);
    }
  }
  return undefined(key.is_whole() ? std::to_string(key.whole) : "item");
}

Value Value::attribute(const Value& name) const {
  std::optional<Value> method = python_attribute(*this, name.view());
  return method ? *std::move(method) : at(name);
}

std::string Value::description() const {
  constexpr const char* kinds[] = {"",         "none",   "a boolean", "an integer",  "a number",
                                   "a string", "a list", "a dict",    "a namespace", "a function"};
  constexpr const char* forms[] = {"", "a safe string", "a tuple", "a range", "a dict's view", "a generator"};
  if (kind == Kind::undefined) return fmt::format("the undefined '{}'", view());
  return form != Form::plain ? forms[static_cast<int>(form)] : kinds[static_cast<int>(kind)];
}

bool equal(const Value& a, const Value& b) {
  using enum Value::Kind;
  if (a.is_number() && b.is_number())
    return a.is_whole() && b.is_whole() ? a.whole == b.whole : a.number() == b.number();
  if (a.kind != b.kind) return false;
  if (a.kind == string) return a.view() == b.view();
  if (a.kind == function || (a.form == Value::Form::view && b.form == Value::Form::view))
    throw Fault("comparing " + a.description() + " is not implemented");
  if (a.entries == b.entries) return true;
  if (a.kind == space || a.form != b.form || a.form == Value::Form::generator) return false;
  if (a.entries->size() != b.entries->size()) return false;
  for (std::size_t i = 0; i < a.entries->size(); ++i) {
    const Entry& entry = (*a.entries)[i];
    const Value* other = a.kind == list ? &(*b.entries)[i].value : find_entry(*b.entries, entry.key);
    if (other == nullptr || !equal(entry.value, *other)) return false;
  }
  return true;
}

bool is_less(const Value& a, const Value& b) {
  if (a.kind == Value::Kind::string) return a.view() < b.characters().view();
  return a.is_whole() && b.is_whole() ? a.whole < b.whole : a.number() < b.number();
}

}  // namespace tessera::detail::jinja
