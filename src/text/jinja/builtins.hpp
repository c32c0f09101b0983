#pragma once
// The operators, tests, filters, methods and functions that chat templates use. Each throws a `Fault` for any other,
// and for arguments that it would have to ignore.

#include "text/jinja/value.hpp"

namespace tessera::detail::jinja {

/// Positional arguments come first, and have no key.
struct Arguments {
  Entries all;

  /// The argument at `position` or named `keyword`. Undefined if it is given neither way.
  Value get(std::size_t position, std::string_view keyword = "?") const;
  bool has(std::size_t position, std::string_view keyword = "?") const;
  /// Throws for any other keyword, for more arguments, or for fewer than `required`. "?" takes no keyword.
  void allow(std::string_view function, std::initializer_list<std::string_view> keywords,
             std::size_t required = 0) const;
  /// The arguments without the first `count`.
  Arguments after(std::size_t count) const;
};

/// Strings that are joined get `turn` as in `Text::append`.
Value apply_operator(std::string_view symbol, const Value& left, const Value& right, std::int32_t turn = -1);
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
Value call_method(std::string_view name, const Value& object, const Arguments& arguments);
Value call_string_method(std::string_view name, const Text& text, const Arguments& arguments);
/// Nothing unless the filter is one of those that take a string.
std::optional<Value> apply_string_filter(std::string_view name, const Value& value, const Arguments& arguments);

/// Whether a template has a global function of this name.
bool is_global_function(std::string_view name);
Value call_function(std::string_view name, const Arguments& arguments);

/// A dict's keys with their values, as tuples.
Entries pairs_of(const Value& dict);

}  // namespace tessera::detail::jinja
