#pragma once
// Typing rules for operations that work element by element. None of them moves data between ranks.

#include <cstdint>

#include "tessera/layout/verdict.hpp"

namespace tessera {
namespace detail {

constexpr Verdict refuse_unreduced(const Name& axis) {
  return refuse(Fault::unreduced_operand,
                "an operand is a pending sum over '{axis}', and this operation does not distribute over a sum. Finish "
                "the sum first, by resharding to a layout without unreduced({axis}).",
                axis);
}

/// For finding a name to blame. A union of two operands' dimensions might not fit in a list.
constexpr Names either(const Names& first, const Names& second) { return first.empty() ? second : first; }

constexpr Verdict refuse_missing(const Name& dim) {
  return refuse(Fault::mismatched_dimensions,
                "an operand has no dimension '{dim}'. Dimensions meet by name: check the spelling, or rename one.", {},
                dim);
}

/// Two operands split `dim` differently.
constexpr Verdict refuse_sharding(const Name& dim, const Axes& a, const Axes& b) {
  const Axes differing = (a - b) | (b - a) | a;
  return refuse(Fault::mismatched_sharding,
                "the operands split '{dim}' differently over '{axis}'. Reshard one of them to match the other.",
                differing[0], dim);
}

/// How a binary operation treats a pending sum.
enum class Linearity : std::uint8_t {
  joint,      ///< Both operands are terms, as in a sum.
  in_either,  ///< One may be a term, as in a product.
  in_first,   ///< The first may be a term, as in a quotient.
  in_neither,
};

constexpr Verdict binary_marks(Layout out, const Layout& a, const Layout& b, Linearity linearity) {
  for (const Name& axis : a.unreduced() | b.unreduced()) {
    const bool in_a = a.role(axis) == Role::unreduced;
    const Role partner = in_a ? b.role(axis) : a.role(axis);
    if (linearity == Linearity::joint) {
      if (partner == Role::unreduced) continue;
      return refuse(Fault::mismatched_unreduced,
                    "only one operand is a pending sum over '{axis}', so the other would be added once per rank. "
                    "Reshard so that both or neither are unreduced({axis}).",
                    axis);
    }
    const bool linear = linearity == Linearity::in_either || (linearity == Linearity::in_first && in_a);
    if (!linear || partner != Role::reduced) return refuse_unreduced(axis);
  }
  out = out.with_unreduced(a.unreduced() | b.unreduced());

  const Axes reduced = (a.reduced() | b.reduced()) - out.axes();
  for (const Name& axis : reduced) {
    const Layout& partner = a.role(axis) == Role::reduced ? b : a;
    if (partner.role(axis) == Role::reduced || partner.rank() == 0) continue;
    return refuse(Fault::mismatched_reduced,
                  "one operand is reduced({axis}) and the other is plainly replicated, which would hide an all-reduce "
                  "in the backward pass. Reshard so that both or neither are reduced({axis}).",
                  axis);
  }
  return accept(out.with_reduced(reduced));
}

/// The operand whose dimensions the result takes. NOLINTNEXTLINE(*-from-parameter)
constexpr const Layout& wider(const Layout& a, const Layout& b) { return b.rank() > a.rank() ? b : a; }

constexpr Verdict binary_rule(const Layout& a, const Layout& b, Linearity linearity) {
  const Names& names = wider(a, b).names();
  if (const Names stray = (a.names() - names) | (b.names() - names); !stray.empty()) return refuse_missing(stray[0]);
  Layout out;
  for (const Name& dim : names) {
    const Axes in_a = a.axes_of(dim);
    const Axes in_b = b.axes_of(dim);
    if (!in_a.empty() && !in_b.empty() && in_a != in_b) return refuse_sharding(dim, in_a, in_b);
    out = out.with_dim(dim, in_a.empty() ? in_b : in_a);
  }
  if (const Verdict dims = accept(out); !dims) return dims;
  return binary_marks(out, a, b, linearity);
}

}  // namespace detail

namespace rules {

/// Also subtraction. One operand has all the other's dimensions; where only one splits a dimension, the other is
/// sliced.
constexpr Verdict add(const Layout& a, const Layout& b) { return detail::binary_rule(a, b, detail::Linearity::joint); }

/// As `add`, but a pending sum may meet a factor that is reduced over the same axes.
constexpr Verdict multiply(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_either);
}

/// As `multiply`, but only the dividend may be a pending sum.
constexpr Verdict divide(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_first);
}

/// Any other function of two elements.
constexpr Verdict nonlinear_pair(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_neither);
}

/// A function of one element, such as exp.
constexpr Verdict nonlinear(const Layout& x) {
  return x.unreduced().empty() ? Verdict{x} : detail::refuse_unreduced(x.unreduced()[0]);
}

}  // namespace rules
}  // namespace tessera
