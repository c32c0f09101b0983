#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "io/jinja/builtins.hpp"
#include "io/unicode.hpp"
#include "runtime/letter_case.hpp"

namespace tessera::detail::jinja {
namespace {

bool is_given(const Value& argument) {
  return argument.kind != Value::Kind::undefined && argument.kind != Value::Kind::none;
}

bool is_python_space(std::int32_t code) { return is_white_space(code) || (code >= 0x1C && code <= 0x1F); }

Value stripped(std::string_view text, const Value& characters, bool left, bool right) {
  const auto goes = [&](Character character, std::string_view bytes) {
    return is_given(characters) ? characters.characters().find(bytes) != std::string::npos
                                : is_python_space(character.code);
  };
  while (left && !text.empty()) {
    const Character first = first_character(text);
    if (!goes(first, text.substr(0, first.size))) break;
    text.remove_prefix(first.size);
  }
  while (right && !text.empty()) {
    const Character last = last_character(text);
    if (!goes(last, text.substr(text.size() - last.size))) break;
    text.remove_suffix(last.size);
  }
  return Value::string(std::string(text));
}

Value split_at(std::string_view text, const Value& separator, const Value& most) {
  const std::string& mark = separator.characters();
  if (mark.empty()) throw Fault("a separator is empty");
  Entries parts;
  for (std::size_t end = 0; parts.size() <= max_items; text.remove_prefix(end + mark.size())) {
    end = is_given(most) && most.index() == std::ssize(parts) ? std::string_view::npos : find_text(text, mark);
    parts.push_back({"", Value::string(std::string(text.substr(0, end)))});
    if (end == std::string_view::npos) break;
  }
  return Value::list(std::move(parts));
}

Value replaced(std::string_view text, const Value& old, std::string_view replacement, const Value& most) {
  const std::string& mark = old.characters();
  if (mark.empty()) throw Fault("a separator is empty");
  std::string result;
  for (std::int64_t count = 0; !is_given(most) || most.index() != count; ++count) {
    const std::size_t end = find_text(text, mark);
    if (end == std::string_view::npos) break;
    append_text(result, text.substr(0, end));
    append_text(result, replacement);
    text.remove_prefix(end + mark.size());
  }
  append_text(result, text);
  return Value::string(std::move(result));
}

Value joined(const Value& items, std::string_view separator) {
  std::string text;
  const std::shared_ptr<const Entries> all = items.items();
  for (const Entry& item : *all)
    append_text(text, std::string(&item != all->data() ? separator : "") + item.value.str());
  return Value::string(std::move(text));
}

Value pairs_of(const Value& dict) {
  if (dict.kind == Value::Kind::undefined) return Value::list({});
  if (dict.kind != Value::Kind::dict) throw Fault("a dict is needed, not " + dict.description());
  Entries pairs;
  for (const Entry& entry : *dict.entries)
    pairs.push_back({"", Value::list({{"", Value::string(entry.key)}, {"", entry.value}})});
  return Value::list(std::move(pairs));
}

/// Of ASCII letters only, which is all that roles and types have.
Value recased(std::string_view how, std::string text) {
  text = lower_case(text);
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool raised = how == "upper" || (how != "lower" && i == 0) || (how == "title" && text[i - 1] == ' ');
    if (raised && text[i] >= 'a' && text[i] <= 'z') text[i] = static_cast<char>(text[i] - 'a' + 'A');
  }
  return Value::string(std::move(text));
}

/// select, reject, selectattr and rejectattr.
Value selected(std::string_view name, const Value& items, const Arguments& arguments) {
  const std::size_t test = name.ends_with("attr") ? 1 : 0;
  Entries kept;
  const std::shared_ptr<const Entries> all = items.truth() ? items.items() : Value().items();
  for (const Entry& item : *all) {
    const Value judged = test == 1 ? item.value.at(arguments.get(0)) : item.value;
    const bool passes = is_given(arguments.get(test))
                            ? apply_test(arguments.get(test).characters(), judged, arguments.get(test + 1))
                            : judged.truth();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Value::list(std::move(kept));
}

Value mapped(const Value& items, const Arguments& arguments) {
  arguments.allow("map", {"attribute"});
  const Value* attribute = find_entry(arguments.all, "attribute");
  Entries all = *items.items();
  std::size_t bytes = 0;
  for (Entry& item : all) {
    item.value =
        attribute != nullptr ? item.value.at(*attribute) : apply_filter(arguments.get(0).characters(), item.value, {});
    check_bytes(bytes += item.value.bytes());
  }
  return Value::list(std::move(all));
}

Value length_of(const Value& value) {
  if (value.kind != Value::Kind::string) return Value::integer(std::ssize(*value.items()));
  // Bytes that are not UTF-8 are the caller's marks, and no characters.
  const auto starts_character = [](unsigned char byte) { return byte < 0x80 || (byte >= 0xC0 && byte < 0xF8); };
  return Value::integer(std::ranges::count_if(value.text, starts_character));
}

Value string_method(std::string_view name, const std::string& text, const Arguments& arguments) {
  const Value first = arguments.get(0);
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return stripped(text, first, name != "rstrip", name != "lstrip");
  if (name == "startswith" || name == "endswith") {
    const auto matches = [&](const Value& part) {
      return name == "startswith" ? text.starts_with(part.characters()) : text.ends_with(part.characters());
    };
    return Value::boolean(first.kind == Value::Kind::list ? std::ranges::any_of(*first.entries, matches, &Entry::value)
                                                          : matches(first));
  }
  if (name == "split") return split_at(text, first, arguments.get(1, "maxsplit"));
  if (name == "replace") return replaced(text, first, arguments.get(1).characters(), arguments.get(2, "count"));
  if (name == "join") return joined(first, text);
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "title") return recased(name, text);
  throw Fault(fmt::format("a string's '{}' is not implemented", name));
}

Value range_of(const Arguments& arguments) {
  const bool has_start = arguments.all.size() > 1;
  const std::int64_t stop = arguments.get(has_start ? 1 : 0).index(),
                     step = arguments.all.size() > 2 ? arguments.get(2).index() : 1;
  Entries numbers;
  for (Value i = has_start ? arguments.get(0) : Value::integer(0);
       (step > 0 ? i.index() < stop : i.index() > stop) && numbers.size() <= max_items;
       i = apply_operator("+", i, Value::integer(step))) {
    numbers.push_back({"", i});
  }
  return Value::list(std::move(numbers));
}

}  // namespace

Value Arguments::get(std::size_t position, std::string_view keyword) const {
  if (position < all.size() && all[position].key.empty()) return all[position].value;
  const Value* named = find_entry(all, keyword);
  return named != nullptr ? *named : Value::undefined("argument");
}

void Arguments::allow(std::string_view function, std::initializer_list<std::string_view> keywords) const {
  for (const Entry& argument : all) {
    if (all.size() <= keywords.size() && (argument.key.empty() || std::ranges::count(keywords, argument.key) > 0))
      continue;
    throw Fault(fmt::format("these arguments of '{}' are not implemented", function));
  }
}

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "trim") return stripped(value.str(), arguments.get(0), true, true);
  if (name == "replace") return string_method(name, value.str(), arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, value, arguments);
  if (name == "map") return mapped(value, arguments);
  if (name == "default" || name == "d") {
    const bool lacks = value.kind == Value::Kind::undefined || (arguments.get(1, "boolean").truth() && !value.truth());
    return lacks ? arguments.get(0, "default_value") : value;
  }
  if (name == "tojson") {
    arguments.allow(name, {"ensure_ascii", "indent"});
    if (arguments.get(0, "ensure_ascii").truth()) throw Fault("tojson's ensure_ascii is not implemented");
    const Value indent = arguments.get(1, "indent");
    return Value::string(value.json(is_given(indent) ? indent.index() : -1));
  }
  if (name == "join") {
    arguments.allow(name, {"d"});
    return joined(value, arguments.get(0, "d").str());
  }
  arguments.allow(name, {});
  if (name == "length" || name == "count") return length_of(value);
  if (name == "string" || name == "safe") return Value::string(value.str());
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "title") return recased(name, value.str());
  if (name == "list") return Value::list(*value.items());
  if (name == "first" || name == "last")
    return Value::list(*value.items()).at(Value::integer(name == "first" ? 0 : -1));
  if (name == "reverse") return slice_of(value, Value::none(), Value::none(), Value::integer(-1));
  if (name == "items") return pairs_of(value);
  throw Fault(fmt::format("the filter '{}' is not implemented", name));
}

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
  if (object.kind == Value::Kind::string) return string_method(name, object.text, arguments);
  if (object.kind == Value::Kind::dict) {
    if (name == "items") return pairs_of(object);
    if (name == "keys") return Value::list(*object.items());
    if (name == "values") return mapped(pairs_of(object), {{{"attribute", Value::integer(1)}}});
    if (name == "get") {
      const Value found = object.at(arguments.get(0));
      return found.kind != Value::Kind::undefined ? found : arguments.all.size() > 1 ? arguments.get(1) : Value::none();
    }
  }
  throw Fault(fmt::format("'{}' of {} is not implemented", name, object.description()));
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") throw Fault(arguments.get(0).str());
  if (name == "range") return range_of(arguments);
  if ((name == "namespace" || name == "dict") && find_entry(arguments.all, "") == nullptr) {
    return Value::container(name == "dict" ? Value::Kind::dict : Value::Kind::space, arguments.all);
  }
  if (name == "strftime_now") {
    const std::time_t now = std::time(nullptr);
    std::tm parts{};
    std::array<char, 256> text{};
    std::strftime(text.data(), text.size(), arguments.get(0).characters().c_str(), localtime_r(&now, &parts));
    return Value::string(text.data());
  }
  throw Fault(fmt::format("the function '{}' is not implemented", name));
}

}  // namespace tessera::detail::jinja
