#include <fmt/format.h>

#include <algorithm>

#include "io/jinja/builtins.hpp"

namespace tessera::detail::jinja {
namespace {

bool holds(const Value& whole, const Value& part) {
  if (whole.kind == Value::Kind::string) return find_text(whole.text, part.characters()) != std::string::npos;
  return std::ranges::any_of(*whole.items(), [&](const Entry& item) { return equal(item.value, part); });
}

bool is_less(const Value& a, const Value& b) {
  return a.kind == Value::Kind::string ? a.text < b.characters() : a.number() < b.number();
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

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return Value::boolean(equal(left, right) == (symbol == "=="));
  if (symbol == "<" || symbol == ">=") return Value::boolean(is_less(left, right) == (symbol == "<"));
  if (symbol == ">" || symbol == "<=") return Value::boolean(is_less(right, left) == (symbol == ">"));
  if (symbol == "in") return Value::boolean(holds(right, left));
  if (symbol == "~") return Value::string(left.str() + right.str());
  if (symbol == "+" && left.kind == Value::Kind::string) return Value::string(left.text + right.characters());
  if (symbol == "+" && left.kind == Value::Kind::list && right.kind == Value::Kind::list) {
    Entries both = *left.entries;
    both.insert(both.end(), right.entries->begin(), right.entries->end());
    return Value::list(std::move(both));
  }
  if (symbol == "*" && left.kind == Value::Kind::string) {
    const std::size_t size = left.text.size() * std::clamp<std::int64_t>(right.index(), 0, max_value_bytes + 1);
    check_bytes(size);
    std::string repeated;
    repeated.reserve(size);
    while (repeated.size() < size) repeated += left.text;
    return Value::string(std::move(repeated));
  }
  if (!left.is_whole() || !right.is_whole()) {
    throw Fault(fmt::format("'{}' cannot join {} and {}", symbol, left.description(), right.description()));
  }
  return Value::integer(whole_arithmetic(symbol, left.whole, right.whole));
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.kind != Value::Kind::list && value.kind != Value::Kind::string)
    throw Fault(value.description() + " cannot be sliced");
  const bool is_list = value.kind == Value::Kind::list;
  const std::vector<std::uint32_t> offsets = character_offsets(value.text);
  const std::int64_t size = is_list ? std::ssize(*value.entries) : std::ssize(offsets) - 1;
  const std::int64_t stride = step.kind == Value::Kind::none ? 1 : std::clamp(step.index(), -size - 1, size + 1);
  if (stride == 0) throw Fault("a slice has the step 0");
  const std::int64_t first = stride > 0 ? 0 : -1, last = first + size;
  const auto bound = [&](const Value& given, std::int64_t otherwise) {
    return given.kind == Value::Kind::none ? otherwise
                                           : std::clamp(given.index() + (given.whole < 0 ? size : 0), first, last);
  };
  Entries part;
  std::string text;
  const std::int64_t end = bound(stop, stride > 0 ? last : first);
  for (std::int64_t i = bound(start, stride > 0 ? first : last); stride > 0 ? i < end : i > end; i += stride) {
    if (is_list) {
      part.push_back((*value.entries)[i]);
    } else {
      text.append(value.text, offsets[i], offsets[i + 1] - offsets[i]);
    }
  }
  return is_list ? Value::list(std::move(part)) : Value::string(std::move(text));
}

bool apply_test(std::string_view name, const Value& value, const Value& argument) {
  using enum Value::Kind;
  if (name == "defined" || name == "undefined") return (value.kind == undefined) == (name == "undefined");
  if (name == "none") return value.kind == none;
  if (name == "boolean") return value.kind == boolean;
  if (name == "true" || name == "false") return value.kind == boolean && value.truth() == (name == "true");
  if (name == "string") return value.kind == string;
  if (name == "number") return value.is_number();
  if (name == "integer") return value.kind == integer;
  if (name == "float") return value.kind == real;
  if (name == "mapping") return value.kind == dict;
  if (name == "iterable" || name == "sequence")
    return value.kind == string || value.kind == list || value.kind == dict || value.kind == undefined;
  if (name == "odd" || name == "even") return (value.index() % 2 == 0) == (name == "even");
  if (name == "equalto" || name == "eq" || name == "==") return equal(value, argument);
  if (name == "ne" || name == "!=") return !equal(value, argument);
  if (name == "in") return holds(argument, value);
  throw Fault(fmt::format("the test '{}' is not implemented", name));
}

}  // namespace tessera::detail::jinja
