// The filters of lists, dicts and any other value.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "text/jinja/builtins.hpp"

namespace tessera::detail::jinja {
namespace {

/// A filter's `attribute`, such as "function.name" or "calls.0". None stands for the item itself.
Value along_path(Value item, const Value& path, const Value& otherwise = Value::none()) {
  if (!path.is_given()) return item;
  const Value steps = path.kind == Value::Kind::string
                          ? call_string_method("split", *path.text, {{{"", Value::string(".")}}})
                          : Value::list({{"", path}});
  for (const Entry& step : *steps.entries) {
    const std::string_view name = step.value.view();
    const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == std::string_view::npos;
    item = item.at(is_index ? Value::from({Json::Kind::number, std::string(name)}) : step.value);
    if (item.kind == Value::Kind::undefined && otherwise.kind != Value::Kind::none) item = otherwise;
  }
  return item;
}

/// The filters select, reject, selectattr and rejectattr.
Value selected(std::string_view name, const Value& items, const Arguments& arguments) {
  const std::size_t test = name.ends_with("attr") ? 1 : 0;
  arguments.allow(name, {"?", "?", "?"}, test);
  const Arguments of_test = arguments.after(test + 1);
  Entries kept;
  const std::shared_ptr<const Entries> all = items.truth() ? items.items() : Value().items();
  for (const Entry& item : *all) {
    const Value judged = test == 1 ? along_path(item.value, arguments.get(0)) : item.value;
    const bool passes =
        arguments.has(test) ? apply_test(arguments.get(test).characters().view(), judged, of_test) : judged.truth();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Value::list(std::move(kept), Value::Form::generator);
}

Value mapped(const Value& items, const Arguments& arguments) {
  const bool by_filter = arguments.has(0);
  if (!by_filter) arguments.allow("map", {"attribute", "default"}, 1);
  const Value otherwise = arguments.has(1, "default") ? arguments.get(1, "default") : Value::none();
  const Arguments of_filter = arguments.after(1);
  Entries all = items.truth() ? *items.items() : Entries();
  std::size_t bytes = 0;
  for (Entry& item : all) {
    item.value = by_filter ? apply_filter(arguments.get(0).characters().view(), item.value, of_filter)
                           : along_path(item.value, arguments.get(0, "attribute"), otherwise);
    check_bytes(bytes += item.value.bytes());
  }
  return Value::list(std::move(all), Value::Form::generator);
}

Value joined(const Value& items, const Arguments& arguments) {
  arguments.allow("join", {"d", "attribute"});
  const Text separator = arguments.get(0, "d").str();
  Text text;
  const std::shared_ptr<const Entries> all = items.items();
  for (const Entry& item : *all) {
    if (&item != all->data()) text.append(separator);
    text.append(along_path(item.value, arguments.get(1, "attribute")).str());
  }
  return Value::string(std::move(text));
}

/// What sort, dictsort, unique, min and max compare.
Value key_of(const Value& item, const Value& path, const Value& case_sensitive) {
  if (path.view().find(',') != std::string_view::npos) throw Fault("sorting by several attributes is not implemented");
  Value key = along_path(item, path);
  return key.kind == Value::Kind::string && !case_sensitive.truth() ? call_string_method("lower", *key.text, {}) : key;
}

Entries sorted(const Entries& items, const Value& path, const Value& case_sensitive, bool reverse) {
  std::vector<std::pair<Value, const Entry*>> keyed;
  for (const Entry& item : items) keyed.emplace_back(key_of(item.value, path, case_sensitive), &item);
  std::ranges::sort(keyed, [&](const auto& a, const auto& b) {
    if (is_less(a.first, b.first)) return !reverse;
    return is_less(b.first, a.first) ? reverse : a.second < b.second;
  });
  Entries result;
  for (const auto& pair : keyed) result.push_back(*pair.second);
  return result;
}

Value without_repeats(const Value& items, const Arguments& arguments) {
  arguments.allow("unique", {"case_sensitive", "attribute"});
  std::set<Value, decltype(&is_less)> seen(is_less);
  Entries kept = *items.items();
  std::erase_if(kept, [&](const Entry& item) {
    const Value key = key_of(item.value, arguments.get(1, "attribute"), arguments.get(0, "case_sensitive"));
    return !seen.insert(key).second;
  });
  return Value::list(std::move(kept), Value::Form::generator);
}

Value as_json(const Value& value, const Arguments& arguments) {
  arguments.allow("tojson", {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii = arguments.get(0, "ensure_ascii").truth(), .sorted = arguments.get(3, "sort_keys").truth()};
  if (const Value indent = arguments.get(1, "indent"); indent.is_given()) {
    if (indent.index() > 64) throw Fault("an indent of more than 64 is not implemented");
    style.indent = std::max<std::int64_t>(indent.whole, 0);
    style.comma = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); separators.is_given()) {
    const std::shared_ptr<const Entries> both = separators.items();
    if (both->size() != 2) throw Fault("tojson needs two separators");
    style.comma = both->front().value.characters().view();
    style.colon = both->back().value.characters().view();
  }
  return Value::string(json_of(value, style));
}

Value length_of(const Value& value) {
  if (value.form == Value::Form::generator) throw Fault("a generator has no length");
  if (value.kind == Value::Kind::dict) return Value::integer(std::ssize(*value.entries));
  if (value.kind != Value::Kind::string) return Value::integer(std::ssize(*value.items()));
  // Bytes that are not UTF-8 are the caller's marks, and do not count as characters.
  const auto starts_character = [](unsigned char byte) { return byte < 0x80 || (byte >= 0xC0 && byte < 0xF8); };
  return Value::integer(std::ranges::count_if(value.view(), starts_character));
}

Value as_integer(const Value& value) {
  if (value.is_whole()) return Value::integer(value.whole);
  const std::string_view digits = value.kind == Value::Kind::string ? value.view() : "";
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size())
    throw Fault("'int' of anything but an integer or its digits is not implemented");
  return Value::integer(number);
}

std::optional<Value> apply_simple_filter(std::string_view name, const Value& value) {
  if (name == "length" || name == "count") return length_of(value);
  if (name == "list") return Value::list(*value.items());
  if (name == "int") return as_integer(value);
  if (name == "items")
    return Value::list(value.kind == Value::Kind::undefined ? Entries() : pairs_of(value), Value::Form::generator);
  if (name == "reverse" && value.kind == Value::Kind::string)
    return slice_of(value, Value::none(), Value::none(), Value::integer(-1));
  if (name == "reverse") {
    Entries items = *value.items();
    std::ranges::reverse(items);
    return Value::list(std::move(items),
                       value.form == Value::Form::generator ? Value::Form::plain : Value::Form::generator);
  }
  if (name != "first" && name != "last" && name != "min" && name != "max") return std::nullopt;
  if (name == "last" && (value.form == Value::Form::generator || value.form == Value::Form::markup))
    throw Fault("'last' cannot take " + value.description());
  const std::shared_ptr<const Entries> items = value.items();
  if (items->empty()) return Value::undefined(name);
  if (name == "min" || name == "max") return sorted(*items, {}, {}, name == "max")[0].value;
  return (name == "first" ? items->front() : items->back()).value;
}

}  // namespace

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (std::optional<Value> result = apply_string_filter(name, value, arguments)) return *std::move(result);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, value, arguments);
  if (name == "map") return mapped(value, arguments);
  if (name == "tojson") return as_json(value, arguments);
  if (name == "join") return joined(value, arguments);
  if (name == "unique") return without_repeats(value, arguments);
  if (name == "default" || name == "d") {
    arguments.allow(name, {"default_value", "boolean"});
    if (value.kind != Value::Kind::undefined && (!arguments.get(1, "boolean").truth() || value.truth())) return value;
    return arguments.has(0, "default_value") ? arguments.get(0, "default_value") : Value::string("");
  }
  if (name == "sort") {
    arguments.allow(name, {"reverse", "case_sensitive", "attribute"});
    return Value::list(sorted(*value.items(), arguments.get(2, "attribute"), arguments.get(1, "case_sensitive"),
                              arguments.has(0, "reverse") && arguments.get(0, "reverse").index() != 0));
  }
  if (name == "dictsort") {
    arguments.allow(name, {"case_sensitive"});
    return Value::list(sorted(pairs_of(value), Value::integer(0), arguments.get(0, "case_sensitive"), false));
  }
  std::optional<Value> result = apply_simple_filter(name, value);
  if (!result) throw Fault(fmt::format("the filter '{}' is not implemented", name));
  arguments.allow(name, {});
  return *std::move(result);
}

}  // namespace tessera::detail::jinja
