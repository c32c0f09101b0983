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

/// The first list that is not empty, to find a name to blame. A union of the two might not fit in a list.
constexpr Names either(const Names& first, const Names& second) { return first.empty() ? second : first; }

constexpr Verdict refuse_missing(const Name& dim) {
  return refuse(Fault::mismatched_dimensions,
                "an operand has no dimension '{dim}'. Dimensions meet by name: check the spelling, or rename one.", {},
                dim);
}

/// The refusal for two operands that split `dim` differently.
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

/// Refuses unless `wide` has all the dimensions of `x`.
constexpr Verdict require_within(const Layout& wide, const Layout& x) {
  const Names stray = x.names() - wide.names();
  if (stray.empty()) return {wide};
  return refuse(Fault::mismatched_dimensions,
                "an operand has no dimension '{dim}', and one must have them all. Dimensions meet by name: check the "
                "spelling, rename one, or ask for every pair with expand_like.",
                {}, stray[0]);
}

/// The dimensions of the wider operand, each split as either operand splits it, without marks.
constexpr Verdict joint_dimensions(const Layout& a, const Layout& b) {
  const Layout& wide = wider(a, b);
  if (const Verdict nested = require_within(wide, b.rank() > a.rank() ? a : b); !nested) return nested;
  Layout out;
  for (const Name& dim : wide.names()) {
    const Axes in_a = a.axes_of(dim);
    const Axes in_b = b.axes_of(dim);
    if (!in_a.empty() && !in_b.empty() && in_a != in_b) return refuse_sharding(dim, in_a, in_b);
    out = out.with_dim(dim, in_a.empty() ? in_b : in_a);
  }
  return accept(out);
}

constexpr Verdict binary_rule(const Layout& a, const Layout& b, Linearity linearity) {
  const Verdict dims = joint_dimensions(a, b);
  return dims ? binary_marks(dims.layout, a, b, linearity) : dims;
}

}  // namespace detail

namespace rules {

/// Addition and subtraction. One operand has all the other's dimensions; where only one splits a dimension, the other
/// is sliced.
constexpr Verdict add(const Layout& a, const Layout& b) { return detail::binary_rule(a, b, detail::Linearity::joint); }

/// As `add`, but a pending sum may meet a factor that is reduced over the same axes.
constexpr Verdict multiply(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_either);
}

/// As `multiply`, but only the dividend may be a pending sum.
constexpr Verdict divide(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_first);
}

/// A function of two elements that is linear in neither, such as `maximum`, refuses pending sums.
constexpr Verdict nonlinear_pair(const Layout& a, const Layout& b) {
  return detail::binary_rule(a, b, detail::Linearity::in_neither);
}

/// A function of one element, such as `exp`, keeps the layout and refuses a pending sum.
constexpr Verdict nonlinear(const Layout& x) {
  return x.unreduced().empty() ? Verdict{x} : detail::refuse_unreduced(x.unreduced()[0]);
}

/// A comparison has no gradient, so `reduced` may meet plainly replicated. The mask keeps the mark.
constexpr Verdict compare(const Layout& a, const Layout& b) {
  const Verdict dims = nonlinear_pair(a.with_reduced({}), b.with_reduced({}));
  return dims ? Verdict{dims.layout.with_reduced((a.reduced() | b.reduced()) - dims.layout.axes())} : dims;
}

/// One of the three has all the others' dimensions. `a` and `b` are marked as for a sum, and the mask is finished.
constexpr Verdict where(const Layout& mask, const Layout& a, const Layout& b) {
  const Layout& widest = detail::wider(detail::wider(a, b), mask);
  for (const Layout* operand : {&a, &b, &mask}) {
    if (const Verdict nested = detail::require_within(widest, *operand); !nested) return nested;
  }
  Verdict dims{widest};
  for (const Layout* operand : {&a, &b, &mask}) {
    dims = detail::joint_dimensions(dims.layout, *operand);
    if (!dims) return dims;
  }
  return nonlinear(mask) ? detail::binary_marks(dims.layout, a, b, detail::Linearity::joint) : nonlinear(mask);
}

/// `x` meets `low` as in any function of two elements, and then the result meets `high`.
constexpr Verdict clamp(const Layout& x, const Layout& low, const Layout& high) {
  const Verdict raised = nonlinear_pair(x, low);
  return raised ? nonlinear_pair(raised.layout, high) : raised;
}

}  // namespace rules
}  // namespace tessera
