#pragma once
// Turns a verdict into one compiler error.
//
// g++ prints `Why` in full. clang cuts it short, so each kind also has its own sentence, and the axis and the
// dimension are arguments of their own.

#include "tessera/layout/notation.hpp"

namespace tessera::detail {

/// The spec of a refused operation's result. Everything accepts it, so that one mistake gives one error.
struct Refused {
  using Carried = Refused;
  static constexpr Layout layout{};
};

/// A function in place of `==`, since compilers add a needless note to a failed comparison in an assertion.
constexpr bool is_kind(Fault fault, Fault kind) { return fault == kind; }

// clang-format off
template <Fault Kind, Text Axis, Text Dimension, Text Why>
struct Refusal {
  static_assert(!is_kind(Kind, Fault::invalid_layout),
    "invalid_layout: write dimensions as name, name@axis or name@(major,minor), then | unreduced(...) | reduced(...)");
  static_assert(!is_kind(Kind, Fault::axis_used_twice),
    "axis_used_twice: one mesh axis cannot be on two dimensions or marks; reshard an operand so that only one has it");
  static_assert(!is_kind(Kind, Fault::mismatched_dimensions),
    "mismatched_dimensions: dimensions meet by name, and these names do not fit; check the spelling, rename or expand");
  static_assert(!is_kind(Kind, Fault::mismatched_sharding),
    "mismatched_sharding: the operands split a dimension differently; reshard one to match the other");
  static_assert(!is_kind(Kind, Fault::mismatched_reduced),
    "mismatched_reduced: a reduced operand meets a plainly replicated one; reshard so that both or neither are marked");
  static_assert(!is_kind(Kind, Fault::mismatched_unreduced),
    "mismatched_unreduced: only one term is a pending sum; reshard so that both or neither are unreduced");
  static_assert(!is_kind(Kind, Fault::unreduced_operand),
    "unreduced_operand: this does not distribute over a pending sum; reshard the mark away to finish the sum first");
  static_assert(!is_kind(Kind, Fault::ambiguous_contraction),
    "ambiguous_contraction: a contracted dimension is split; name the result's layout with einsum<P<...>>");
  static_assert(!is_kind(Kind, Fault::bad_unreduced_output),
    "bad_unreduced_output: nothing is summed over an axis that the result marks unreduced; drop the mark");
  static_assert(!is_kind(Kind, Fault::bad_permutation),
    "bad_permutation: the new order must name every dimension once");
  static_assert(!is_kind(Kind, Fault::unshardable_reshape),
    "unshardable_reshape: only the first of the merged dimensions may be split; reshard or transpose first");
  static_assert(!is_kind(Kind, Fault::hidden_communication),
    "hidden_communication: this would move data between ranks unasked; reshard first, or name the result's layout");
  static_assert(!is_kind(Kind, Fault::mismatched_boundary),
    "mismatched_boundary: a stage must hand on a finished tensor in the boundary's layout; reshard it first");
};
// clang-format on

/// The texts of a refusal. `Case` has a `verdict` and a `message()`.
template <class Case>
struct Wording {
  static constexpr auto axis_text = Case::verdict.axis.text();
  static constexpr auto dim_text = Case::verdict.dim.text();
  static constexpr auto why_text = Case::message();
  static constexpr Text<axis_text.size() + 1> axis{axis_text.view()};
  static constexpr Text<dim_text.size() + 1> dim{dim_text.view()};
  static constexpr Text<why_text.size() + 1> why{why_text.view()};
};

/// clang drops the members of a class whose assertion fails, so `type` cannot be in `Refusal` itself.
template <class Case>
struct RefusalOf {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the size is asked for only to instantiate the assertions.
  static_assert(sizeof(Refusal<Case::verdict.fault, Wording<Case>::axis, Wording<Case>::dim, Wording<Case>::why>) > 0);
  using type = Refused;
};

}  // namespace tessera::detail
