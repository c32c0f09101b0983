#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "tessera/layout/notation.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {

/// A refusal at run time. Its message starts with the fault's name.
class LayoutError : public InputError {
 public:
  /// `what()` is the fault's name, a colon and `message`.
  LayoutError(Fault fault, const std::string& message, const Axes& axes = {})
      : InputError(std::string(to_string(fault)) + ": " + message), fault_(fault), axes_(axes) {}

  /// The kind of refusal, for code that handles some and not others.
  Fault fault() const { return fault_; }
  /// For `indivisible`, the axes whose sizes do not fit.
  const Axes& axes() const { return axes_; }

 private:
  Fault fault_;
  Axes axes_;
};

/// The layout that `text` spells. Throws `LayoutError` if there is none.
Layout parse_layout(std::string_view text);

namespace detail {

/// The verdict's layout, or a `LayoutError`.
Layout require(const Verdict& verdict, std::string_view operation, std::initializer_list<const Layout*> operands);

/// Whether resharding the operands would cure the verdict's fault, as auto mode does.
constexpr bool curable(const Verdict& verdict) {
  return !verdict && verdict.fault != Fault::mismatched_dimensions && verdict.fault != Fault::bad_permutation;
}

}  // namespace detail
}  // namespace tessera
