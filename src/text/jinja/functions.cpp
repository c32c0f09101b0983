// Arguments, the methods of dicts, and the global functions.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "text/jinja/builtins.hpp"

namespace tessera::detail::jinja {
namespace {

Value range_of(const Arguments& arguments) {
  arguments.allow("range", {"?", "?", "?"}, 1);
  const bool has_start = arguments.has(1);
  const std::int64_t stop = arguments.get(has_start ? 1 : 0).index();
  const std::int64_t step = arguments.has(2) ? arguments.get(2).index() : 1;
  if (step == 0) throw Fault("a range has the step 0");
  const std::int64_t start = has_start ? arguments.get(0).index() : 0;
  if ((static_cast<double>(stop) - static_cast<double>(start)) / static_cast<double>(step) > max_items)
    throw Fault(fmt::format("a list outgrows {} items", max_items));
  Entries numbers;
  for (Value i = Value::integer(start); step > 0 ? i.whole < stop : i.whole > stop;
       i = apply_operator("+", i, Value::integer(step))) {
    numbers.push_back({"", i});
  }
  return Value::list(std::move(numbers), Value::Form::range);
}

/// `dict` and `namespace`, which take keywords after at most one dict.
Value collected(std::string_view name, const Arguments& arguments) {
  const Value base = arguments.get(0);
  if (arguments.has(1) || (arguments.has(0) && base.kind != Value::Kind::dict))
    throw Fault(fmt::format("these arguments of '{}' are not implemented", name));
  Entries members = base.entries ? *base.entries : Entries();
  for (const Entry& argument : arguments.all) {
    if (!argument.key.empty()) set_entry(members, argument.key, argument.value);
  }
  return Value::container(name == "dict" ? Value::Kind::dict : Value::Kind::space, std::move(members), base.origin);
}

Value present_time(const std::string& format) {
  // Python fills these in itself.
  for (const char* own : {"%f", "%z", "%Z", "%:"}) {
    if (format.find(own) != std::string::npos) throw Fault(fmt::format("strftime_now's {} is not implemented", own));
  }
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 4096> text{};
  const std::size_t size = std::strftime(text.data(), text.size(), format.c_str(), localtime_r(&now, &parts));
  if (size == 0 && !format.empty()) throw Fault("strftime_now's format is too long");
  return Value::string(std::string_view(text.data(), size));
}

}  // namespace

bool Arguments::has(std::size_t position, std::string_view keyword) const {
  return (position < all.size() && all[position].key.empty()) || find_entry(all, keyword) != nullptr;
}

Value Arguments::get(std::size_t position, std::string_view keyword) const {
  if (position < all.size() && all[position].key.empty()) return all[position].value;
  const Value* named = find_entry(all, keyword);
  return named != nullptr ? *named : Value();
}

void Arguments::allow(std::string_view function, std::initializer_list<std::string_view> keywords,
                      std::size_t required) const {
  // Each argument fills another parameter, unless it is unknown or repeats one.
  std::size_t filled = 0, position = 0;
  bool lacks = false;
  for (const std::string_view keyword : keywords) {
    filled += has(position, keyword) ? 1 : 0;
    lacks |= position < required && !has(position, keyword);
    ++position;
  }
  if (lacks || filled != all.size()) throw Fault(fmt::format("these arguments of '{}' are not implemented", function));
}

Arguments Arguments::after(std::size_t count) const {
  return {Entries(all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size())), all.end())};
}

Entries pairs_of(const Value& dict) {
  if (dict.kind != Value::Kind::dict) throw Fault("a dict is needed, not " + dict.description());
  Entries pairs;
  for (const Entry& entry : *dict.entries) {
    Entries pair{{"", Value::string(entry.key, dict.origin)}, {"", entry.value}};
    pairs.push_back({"", Value::list(std::move(pair), Value::Form::tuple)});
  }
  return pairs;
}

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
  if (object.kind == Value::Kind::string && object.form == Value::Form::plain)
    return call_string_method(name, *object.text, arguments);
  if (object.kind == Value::Kind::dict && name == "get") {
    arguments.allow(name, {"?", "?"}, 1);
    const Value key = arguments.get(0);
    const Value* found = key.kind == Value::Kind::string ? find_entry(*object.entries, key.view()) : nullptr;
    return found != nullptr ? *found : arguments.has(1) ? arguments.get(1) : Value::none();
  }
  if (object.kind != Value::Kind::dict || (name != "items" && name != "keys" && name != "values"))
    throw Fault(fmt::format("'{}' of {} is not implemented", name, object.description()));
  arguments.allow(name, {});
  Entries items = name == "items" ? pairs_of(object) : name == "keys" ? *object.items() : *object.entries;
  for (Entry& item : items) item.key.clear();
  return Value::list(std::move(items), Value::Form::view);
}

bool is_global_function(std::string_view name) {
  constexpr std::string_view names[] = {"raise_exception", "strftime_now", "range",  "dict",
                                        "namespace",       "lipsum",       "cycler", "joiner"};
  return std::ranges::count(names, name) > 0;
}

Value call_function(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") throw Fault(std::string(arguments.get(0, "message").str().view()));
  if (name == "range") return range_of(arguments);
  if (name == "namespace" || name == "dict") return collected(name, arguments);
  if (name != "strftime_now") throw Fault(fmt::format("the function '{}' is not implemented", name));
  arguments.allow(name, {"format"}, 1);
  return present_time(std::string(arguments.get(0, "format").characters().view()));
}

}  // namespace tessera::detail::jinja
