#pragma once
// Logical rules: a model names its dimensions, and three tables say which mesh axes split them.

#include <string_view>

#include "tessera/layout/partition_spec.hpp"

namespace tessera {

/// The default placement. To change it, derive a struct and replace a table, or add to one with `prepended`.
///
/// A table lists `name@axes` in order of priority. An entry applies if the tensor has that dimension still whole and
/// none of the axes is taken, so a name may come again as a fallback. Other dimensions stay whole.
struct DefaultRules {
  /// Parameters at rest.
  static constexpr std::string_view stored =
      "experts@expert heads@tensor kv@tensor mlp@tensor vocab@tensor embed@(fsdp,context,expert) embed@(fsdp,context) "
      "q_lora@(fsdp,context,expert) kv_lora@(fsdp,context,expert)";
  /// The residual stream, and the norms on it.
  static constexpr std::string_view stream = "batch@(data,fsdp,expert) length@(context,tensor)";
  /// Weights and activations inside a block.
  static constexpr std::string_view in_use =
      "batch@(data,fsdp,expert) length@context experts@expert heads@tensor kv@tensor kv_heads@tensor mlp@tensor "
      "vocab@tensor";

  /// Whether tensors have the spec `Auto`, with these layouts as constraints.
  static constexpr bool automatic = false;
};

/// The same placement as `Rules`, in auto mode.
template <class Rules = DefaultRules>
struct AutoRules : Rules {
  static constexpr bool automatic = true;  ///< Operations reshard where they would otherwise refuse.
};

/// Where `table` puts a tensor with the dimensions `names`. With `shared`, the tensor is also reduced over the table's
/// other axes, as suits a value that meets others that are split over them.
constexpr Verdict place(std::string_view table, const Names& names, bool shared = false) {
  detail::Scanner in(table);
  Layout layout(names);
  Axes mentioned;
  while (!in.done()) {
    const Name dim = in.name();
    if (!in.take('@')) in.fail("an entry of the rule table has no axes. Write name@axis or name@(major,minor).");
    const Axes axes = in.axes();
    if (!in.mistake().empty()) return detail::refuse(Fault::invalid_layout, in.mistake());
    mentioned = mentioned | axes;
    if (layout.has(dim) && layout.axes_of(dim).empty() && (axes & layout.axes()).empty()) {
      layout = layout.with_axes(dim, axes);
    }
  }
  return detail::accept(shared ? layout.with_reduced(mentioned - layout.axes()) : layout);
}

namespace detail {

template <const std::string_view& Table, Text Dimensions, bool Shared>
struct Placed {
  static constexpr Verdict verdict = place(Table, NameList<Dimensions>::layout.names(), Shared);
  static constexpr Message message() { return describe("placement", {Dimensions.view(), Table}, verdict); }
};

template <class Rules, class Spec>
using InMode = std::conditional_t<Rules::automatic, Constraint<Spec>, Spec>;

template <Text Entries, const std::string_view& Table>
inline constexpr auto joined_table = spaced(Entries, Text<Table.size() + 1>(Table));

}  // namespace detail

/// `Table` with `Entries` before its own, as in `prepended<"state@tensor", DefaultRules::stored>`.
template <Text Entries, const std::string_view& Table>
inline constexpr std::string_view prepended = detail::joined_table<Entries, Table>.view();

/// The spec of a parameter at rest.
template <class Rules, Text Dimensions>
using Stored = detail::SpecOf<detail::Placed<Rules::stored, Dimensions, false>>;

/// The spec of a value on the residual stream.
template <class Rules, Text Dimensions>
using OnStream = detail::InMode<Rules, detail::SpecOf<detail::Placed<Rules::stream, Dimensions, false>>>;

/// The spec of a value inside a block.
template <class Rules, Text Dimensions>
using InUse = detail::InMode<Rules, detail::SpecOf<detail::Placed<Rules::in_use, Dimensions, false>>>;

/// As `InUse`, and reduced over the other axes in use: for weights, a block's input, and keys and values. Their
/// gradients then stay partial sums until a later reshard finishes them.
template <class Rules, Text Dimensions>
using Shared = detail::InMode<Rules, detail::SpecOf<detail::Placed<Rules::in_use, Dimensions, true>>>;

}  // namespace tessera
