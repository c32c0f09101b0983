#include <fmt/format.h>

#include <algorithm>

#include "text/jinja/builtins.hpp"

namespace tessera::detail::jinja {
namespace {

bool holds(const Value& whole, const Value& part) {
  if (whole.kind == Value::Kind::string) return find_text(whole.view(), part.characters().view()) != std::string::npos;
  if (whole.kind == Value::Kind::dict && part.kind == Value::Kind::string)
    return find_entry(*whole.entries, part.view()) != nullptr;
  if (whole.kind == Value::Kind::dict && part.entries) throw Fault(part.description() + " cannot be a dict's key");
  return std::ranges::any_of(*whole.items(), [&](const Entry& item) { return equal(item.value, part); });
}

/// A string that is added to a safe one is escaped for HTML, even though nothing else is.
Text escaped_for_html(const Value& value) {
  Text text = value.characters();
  if (value.form == Value::Form::markup) return text;
  constexpr std::pair<const char*, const char*> escapes[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  for (const auto& [sign, escape] : escapes)
    text = *call_string_method("replace", text, {{{"", Value::string(sign)}, {"", Value::string(escape)}}}).text;
  return text;
}

Value concatenated(const Text& left, const Text& right, std::int32_t turn, Value::Form form = Value::Form::plain) {
  Text both;
  both.append(left, turn);
  both.append(right, turn);
  return Value::string(std::move(both), form);
}

Value repeated(const Value& value, std::int64_t count) {
  if (value.view().empty()) return value;
  check_bytes(value.view().size() * std::clamp<std::int64_t>(count, 0, max_value_bytes + 1));
  Text all;
  for (std::int64_t i = 0; i < count; ++i) all.append(*value.text);
  return Value::string(std::move(all), value.form);
}

std::int64_t whole_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (symbol == "+"   ? __builtin_add_overflow(a, b, &result)
      : symbol == "*" ? __builtin_mul_overflow(a, b, &result)
                      : __builtin_sub_overflow(a, b, &result)) {
    throw Fault("a number is too large");
  }
  if (symbol != "//" && symbol != "%") return result;
  if (b == 0 || a == INT64_MIN) throw Fault(fmt::format("{} cannot be divided by {}", a, b));
  const bool rounds_down = a % b != 0 && (a < 0) != (b < 0);
  return symbol == "%" ? a % b + (rounds_down ? b : 0) : a / b - (rounds_down ? 1 : 0);
}

std::optional<bool> apply_type_test(std::string_view name, const Value& value) {
  using enum Value::Kind;
  // An integer beyond 64 bits is kept as a real.
  const bool is_float = value.kind == real && value.view().find_first_of(".e") != std::string_view::npos;
  const bool is_iterable = value.kind == string || value.kind == list || value.kind == dict || value.kind == undefined;
  if (name == "defined" || name == "undefined") return (value.kind == undefined) == (name == "undefined");
  if (name == "none") return value.kind == none;
  if (name == "boolean") return value.kind == boolean;
  if (name == "true" || name == "false") return value.kind == boolean && value.truth() == (name == "true");
  if (name == "string") return value.kind == string;
  if (name == "number") return value.is_number();
  if (name == "integer") return value.kind == integer || (value.kind == real && !is_float);
  if (name == "float") return is_float;
  if (name == "mapping") return value.kind == dict;
  if (name == "iterable") return is_iterable || (value.kind == space && value.view() == "loop");
  if (name == "sequence") return is_iterable && (value.kind != list || value.is_indexed());
  if (name == "odd" || name == "even") return (value.index() % 2 == 0) == (name == "even");
  return std::nullopt;
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right, std::int32_t turn) {
  if (symbol == "==" || symbol == "!=") return Value::boolean(equal(left, right) == (symbol == "=="));
  if (symbol == "<" || symbol == ">=") return Value::boolean(is_less(left, right) == (symbol == "<"));
  if (symbol == ">" || symbol == "<=") return Value::boolean(is_less(right, left) == (symbol == ">"));
  if (symbol == "in") return Value::boolean(holds(right, left));
  if (symbol == "~") return concatenated(left.str(), right.str(), turn);
  if (symbol == "+" && left.kind == Value::Kind::string) {
    if (left.form != Value::Form::markup && right.form != Value::Form::markup)
      return concatenated(*left.text, right.characters(), turn);
    return concatenated(escaped_for_html(left), escaped_for_html(right), turn, Value::Form::markup);
  }
  if (symbol == "+" && left.is_indexed() && right.is_indexed() && left.form == right.form &&
      left.form != Value::Form::range) {
    Entries both = *left.entries;
    both.insert(both.end(), right.entries->begin(), right.entries->end());
    return Value::list(std::move(both), left.form);
  }
  if (symbol == "*" && left.kind == Value::Kind::string) return repeated(left, right.index());
  if (!left.is_whole() || !right.is_whole()) {
    throw Fault(fmt::format("'{}' cannot join {} and {}", symbol, left.description(), right.description()));
  }
  return Value::integer(whole_arithmetic(symbol, left.whole, right.whole));
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_indexed() && value.kind != Value::Kind::string) throw Fault(value.description() + " cannot be sliced");
  const bool is_list = value.kind == Value::Kind::list;
  const std::vector<std::uint32_t> offsets = character_offsets(value.view());
  const std::int64_t size = is_list ? std::ssize(*value.entries) : std::ssize(offsets) - 1;
  const std::int64_t stride = step.kind == Value::Kind::none ? 1 : std::clamp(step.index(), -size - 1, size + 1);
  if (stride == 0) throw Fault("a slice has the step 0");
  const std::int64_t first = stride > 0 ? 0 : -1, last = first + size;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    return given.kind == Value::Kind::none ? otherwise
                                           : std::clamp(given.index() + (given.whole < 0 ? size : 0), first, last);
  };
  Entries part;
  Text text;
  const std::int64_t end = bound(stop, stride > 0 ? last : first);
  for (std::int64_t i = bound(start, stride > 0 ? first : last); stride > 0 ? i < end : i > end; i += stride) {
    if (is_list) {
      part.push_back((*value.entries)[i]);
    } else {
      text.append(*value.text, offsets[i], offsets[i + 1]);
    }
  }
  return is_list ? Value::list(std::move(part), value.form) : Value::string(std::move(text), value.form);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<bool> passes = apply_type_test(name, value)) {
    arguments.allow(name, {});
    return *passes;
  }
  constexpr std::pair<std::string_view, std::string_view> comparisons[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  const Value other = arguments.get(0);
  for (const auto& [word, symbol] : comparisons) {
    if (name != word && name != symbol) continue;
    arguments.allow(name, {"?"}, 1);
    return apply_operator(symbol, value, other).truth();
  }
  if (name != "divisibleby" && name != "sameas") throw Fault(fmt::format("the test '{}' is not implemented", name));
  arguments.allow(name, {"?"}, 1);
  if (name == "divisibleby") return whole_arithmetic("%", value.index(), other.index()) == 0;
  if (other.kind != Value::Kind::none && other.kind != Value::Kind::boolean)
    throw Fault("'sameas' is implemented only for none, true and false");
  return value.kind == other.kind && value.whole == other.whole;
}

}  // namespace tessera::detail::jinja
