#pragma once
// The operators, tests, filters, methods and functions that chat templates use. Each throws a `Fault` for any other.

#include "io/jinja/value.hpp"

namespace tessera::detail::jinja {

/// Positional arguments have no key.
struct Arguments {
  Entries all;

  /// Undefined if it is given neither way.
  Value get(std::size_t position, std::string_view keyword = "?") const;
  /// Throws for any other keyword, or more arguments.
  void allow(std::string_view function, std::initializer_list<std::string_view> keywords) const;
};

Value apply_operator(std::string_view symbol, const Value& left, const Value& right);
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);
bool apply_test(std::string_view name, const Value& value, const Value& argument);
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);

}  // namespace tessera::detail::jinja
