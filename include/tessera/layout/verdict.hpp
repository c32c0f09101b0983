#pragma once

#include <cstdint>
#include <string_view>

#include "tessera/layout/layout.hpp"

namespace tessera {

/// Why an operation is refused. docs/layouts.md explains each.
enum class Fault : std::uint8_t {
  none,                   ///< It is accepted.
  invalid_layout,         ///< The text spells no layout.
  axis_used_twice,        ///< One mesh axis would be on two dimensions or marks.
  mismatched_dimensions,  ///< The dimensions' names do not meet.
  mismatched_sharding,    ///< The operands split a dimension differently.
  mismatched_reduced,     ///< A `reduced` operand meets a plainly replicated one.
  mismatched_unreduced,   ///< A pending sum is added to a finished value.
  unreduced_operand,      ///< The operation does not distribute over a pending sum.
  ambiguous_contraction,  ///< Both operands split a contracted dimension, and the result's layout is not named.
  bad_unreduced_output,   ///< The result is marked as a pending sum over an axis that nothing is summed over.
  bad_permutation,        ///< A new order misses or repeats a dimension.
  unshardable_reshape,    ///< A rank's elements would not stay together.
  hidden_communication,   ///< Data would move between ranks unasked.
  mismatched_boundary,    ///< The two sides of a boundary between pipeline stages disagree, or it has a pending sum.
  // These three depend on the mesh or the extents, and so are found at run time.
  unknown_axis,        ///< The mesh lacks an axis that the layout names.
  indivisible,         ///< The number of shards does not divide an extent.
  mismatched_extents,  ///< Dimensions that meet have different sizes.
};

/// The enumerator's name.
constexpr std::string_view to_string(Fault fault) {
  switch (fault) {
    case Fault::none: break;
    case Fault::invalid_layout: return "invalid_layout";
    case Fault::axis_used_twice: return "axis_used_twice";
    case Fault::mismatched_dimensions: return "mismatched_dimensions";
    case Fault::mismatched_sharding: return "mismatched_sharding";
    case Fault::mismatched_reduced: return "mismatched_reduced";
    case Fault::mismatched_unreduced: return "mismatched_unreduced";
    case Fault::unreduced_operand: return "unreduced_operand";
    case Fault::ambiguous_contraction: return "ambiguous_contraction";
    case Fault::bad_unreduced_output: return "bad_unreduced_output";
    case Fault::bad_permutation: return "bad_permutation";
    case Fault::unshardable_reshape: return "unshardable_reshape";
    case Fault::hidden_communication: return "hidden_communication";
    case Fault::mismatched_boundary: return "mismatched_boundary";
    case Fault::unknown_axis: return "unknown_axis";
    case Fault::indivisible: return "indivisible";
    case Fault::mismatched_extents: return "mismatched_extents";
  }
  return "none";
}

/// A rule's answer: the result's layout, or why there is none.
struct Verdict {
  Layout layout{};            ///< The result's, if there is no fault.
  Fault fault = Fault::none;  ///< `none` if the operation is accepted.
  std::string_view reason{};  ///< The cause and the remedy. `{axis}`, `{dim}` and `{other}` stand for the names below.
  ///@{
  /// The names that `reason` cites. Those that it does not need are empty.
  Name axis{}, dim{}, other{};
  ///@}

  /// Whether the operation is accepted.
  constexpr explicit operator bool() const { return fault == Fault::none; }
};

namespace detail {

constexpr Verdict refuse(Fault fault, std::string_view reason, Name axis = {}, Name dim = {}, Name other = {}) {
  return {{}, fault, reason, axis, dim, other};
}

/// Accepts a result unless it uses an axis or a dimension name twice.
constexpr Verdict accept(const Layout& layout) {
  for (std::size_t i = 0; i < layout.rank(); ++i) {
    if (layout.names().find(layout.names()[i]) == i) continue;
    return refuse(Fault::mismatched_dimensions, "two dimensions would be called '{dim}'. Give one another name.", {},
                  layout.names()[i]);
  }
  const Layout::Clash clash = layout.clash();
  if (clash.axis.empty()) return {layout};
  return refuse(Fault::axis_used_twice,
                "mesh axis '{axis}' would be on both '{dim}' and '{other}', and an axis can do only one thing to a "
                "tensor. Reshard an operand so that '{other}' or '{dim}' is not on '{axis}'.",
                clash.axis, clash.first, clash.second);
}

}  // namespace detail
}  // namespace tessera
