#pragma once
// Bounds the time and the memory of one run of a template. A step is one node, or some bytes that are built or read.

#include "text/jinja/builtins.hpp"

namespace tessera::detail::jinja {

class Budget {
 public:
  /// The budget grows with the chat, so that a template that does too much is refused early, when it is first tried.
  explicit Budget(const Entries& variables);

  /// Throws a `Fault` once there are no steps left.
  void spend(std::size_t steps);
  void spend_bytes(std::size_t bytes) { spend(bytes / 64); }
  /// Charges for a search among keys or names.
  void spend_search(const Entries& entries) { spend(entries.size() / 8); }
  /// Charges for an operator, filter, method or test, before it runs.
  void spend_operation(std::string_view name, const Value& subject, const Arguments& arguments);
  /// Throws a `Fault` if the text is too long for the chat that it comes from.
  void check_output(std::size_t bytes) const;

 private:
  std::size_t steps_left_, max_output_bytes_;
};

}  // namespace tessera::detail::jinja
