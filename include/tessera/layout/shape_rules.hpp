#pragma once
// Typing rules for operations that drop, reorder, regroup or join dimensions.

#include "tessera/layout/elementwise_rules.hpp"

namespace tessera {
namespace detail {

constexpr Verdict refuse_gather(const Name& dim, const Name& axis) {
  return refuse(Fault::hidden_communication,
                "'{dim}' is split over '{axis}', and this operation needs it whole. Reshard it first, so that the "
                "transfer is visible.",
                axis, dim);
}

/// Accepts `x` as it is if it has `dim` and holds it whole on every rank.
constexpr Verdict require_whole(const Layout& x, const Name& dim) {
  if (!x.has(dim)) return refuse_missing(dim);
  return x.axes_of(dim).empty() ? Verdict{x} : refuse_gather(dim, x.axes_of(dim)[0]);
}

}  // namespace detail

namespace rules {

/// A sum drops the dimensions `over`, with an all-reduce across the axes that split them.
constexpr Verdict sum(const Layout& x, const Names& over) {
  if (const Names stray = over - x.names(); !stray.empty()) return detail::refuse_missing(stray[0]);
  return {x.select(x.names() - over).with_marks_of(x)};
}

/// `to` has the same dimensions, in the same order. Any two such layouts can be reached from each other.
constexpr Verdict reshard(const Layout& x, const Layout& to) {
  if (x.names() == to.names()) return {to};
  const Names stray = detail::either(to.names() - x.names(), detail::either(x.names() - to.names(), x.names()));
  return detail::refuse(Fault::mismatched_dimensions,
                        "the layout asked for must list the same dimensions in the same order; see '{dim}'. Use rename "
                        "or transpose to change them.",
                        {}, stray[0]);
}

/// `x` crosses a boundary between pipeline stages that carries `carried`.
constexpr Verdict boundary(const Layout& x, const Layout& carried) {
  if (const Axes pending = x.unreduced() | carried.unreduced(); !pending.empty()) {
    return detail::refuse(Fault::mismatched_boundary,
                          "a pending sum over '{axis}' cannot cross to another stage. Reshard the mark away first.",
                          pending[0]);
  }
  if (x == carried) return {carried};
  return detail::refuse(Fault::mismatched_boundary,
                        "the next stage expects the second layout. Reshard to it, or declare the boundary so.");
}

/// Sums over the dimensions that `to` lacks, and leaves the result in that layout.
constexpr Verdict sum_to(const Layout& x, const Layout& to) {
  const Names over = x.names() - to.names();
  if (const Axes stray = to.unreduced() - x.axes_of_all(over) - x.unreduced(); !stray.empty()) {
    return detail::refuse(Fault::bad_unreduced_output,
                          "the result is marked unreduced({axis}), but nothing is summed over '{axis}'. Drop the mark.",
                          stray[0]);
  }
  return reshard(sum(x, over).layout, to);
}

/// As `sum`, but a pending sum has no maximum.
constexpr Verdict max(const Layout& x, const Names& over) { return nonlinear(x) ? sum(x, over) : nonlinear(x); }

/// Softmax and log-softmax keep the layout, and refuse what `max` refuses.
constexpr Verdict softmax(const Layout& x, const Names& over) { return max(x, over) ? Verdict{x} : max(x, over); }

/// As `max` over one dimension. Positions have no gradient, and so no mark.
constexpr Verdict argmax(const Layout& x, const Name& dim) { return max(x.with_reduced({}), {dim}); }

/// A running sum along `dim`, which must be whole, keeps the layout.
constexpr Verdict cumsum(const Layout& x, const Name& dim) { return detail::require_whole(x, dim); }

/// Appends the dimensions that only `other` has, split as they are there. An axis that splits one ends a `reduced`
/// mark.
constexpr Verdict expand_like(const Layout& x, const Layout& other) {
  const Names added = other.names() - x.names();
  if (x.rank() + added.size() > max_dimensions) {
    return detail::refuse(Fault::mismatched_dimensions, "a tensor has at most 8 dimensions, so '{dim}' does not fit.",
                          {}, added.back());
  }
  Layout out = x.with_reduced(x.reduced() - other.axes_of_all(added));
  for (const Name& dim : added) out = out.with_dim(dim, other.axes_of(dim));
  return detail::accept(out);
}

/// Appends `dim`, which is whole and new.
constexpr Verdict expand(const Layout& x, const Name& dim) {
  if (!x.has(dim)) return expand_like(x, Layout({dim}));
  return detail::refuse(Fault::mismatched_dimensions,
                        "the operand already has '{dim}'. Give the new dimension another name.", {}, dim);
}

/// Reorders the dimensions, which keep their axes.
constexpr Verdict transpose(const Layout& x, const Names& order) {
  const Names stray = detail::either(x.names() - order, order - x.names());
  if (stray.empty() && order.size() == x.rank()) return {x.select(order).with_marks_of(x)};
  return detail::refuse(Fault::bad_permutation, "the new order must name every dimension once; see '{dim}'.", {},
                        stray.empty() ? order.back() : stray[0]);
}

/// `from` keeps its place and its axes. No other dimension may be called `to`.
constexpr Verdict rename(const Layout& x, const Name& from, const Name& to) {
  if (!x.has(from)) return detail::refuse_missing(from);
  Names names = x.names();
  names[names.find(from)] = to;
  return detail::accept(x.with_names(names));
}

/// Replaces `whole` by `parts`, major first. The first part takes all the axes.
constexpr Verdict split(const Layout& x, const Name& whole, const Names& parts) {
  if (!x.has(whole)) return detail::refuse_missing(whole);
  if (parts.empty() || x.rank() + parts.size() - 1 > max_dimensions) {
    return detail::refuse(Fault::mismatched_dimensions, "'{dim}' needs a part, and a tensor has at most 8 dimensions.",
                          {}, whole);
  }
  Layout out;
  for (const Name& dim : x.names()) {
    out = out.with_dim(dim == whole ? parts[0] : dim, x.axes_of(dim));
    for (std::size_t i = 1; dim == whole && i < parts.size(); ++i) out = out.with_dim(parts[i]);
  }
  return detail::accept(out.with_marks_of(x));
}

/// As `split`, into heads and their width.
constexpr Verdict split_heads(const Layout& x, const Name& whole, const Names& parts) {
  if (parts.size() == 2) return split(x, whole, parts);
  return detail::refuse(Fault::mismatched_dimensions, "'{dim}' needs two parts: the heads and their width.", {}, whole);
}

/// Replaces the neighbours `parts` by `whole`. Only the first of them may be split.
constexpr Verdict merge(const Layout& x, const Names& parts, const Name& whole) {
  if (parts.empty()) return detail::refuse(Fault::mismatched_dimensions, "'{dim}' needs a part.", {}, whole);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!x.has(parts[i])) return detail::refuse_missing(parts[i]);
    if (i == 0) continue;
    if (x.names().find(parts[i]) != x.names().find(parts[i - 1]) + 1) {
      return detail::refuse(Fault::mismatched_dimensions,
                            "'{dim}' does not directly follow '{other}'. Transpose first.", {}, parts[i], parts[i - 1]);
    }
    const Axes axes = x.axes_of(parts[i]);
    if (axes.empty()) continue;
    if (!x.axes_of(parts[i - 1]).empty()) return detail::refuse_gather(parts[i], axes[0]);
    return detail::refuse(Fault::unshardable_reshape,
                          "'{dim}' is split over '{axis}' but follows the whole '{other}', so a rank's elements would "
                          "not be consecutive. Move '{axis}' to the first part, or transpose.",
                          axes[0], parts[i], parts[i - 1]);
  }
  return rename(x.select(x.names() - (parts - Names{parts[0]})).with_marks_of(x), parts[0], whole);
}

/// Joins two operands of one layout along `dim`, which is whole.
constexpr Verdict concatenate(const Layout& a, const Layout& b, const Name& dim) {
  if (a.names() != b.names()) return reshard(a, b);
  for (const Name& name : a.names()) {
    if (a.axes_of(name) != b.axes_of(name)) return detail::refuse_sharding(name, a.axes_of(name), b.axes_of(name));
  }
  for (const Name& axis : a.axes() | b.axes()) {
    if (a.role(axis) == b.role(axis)) continue;
    return detail::refuse(Fault::mismatched_sharding,
                          "the operands' marks differ on '{axis}'. Reshard one of them to match the other.", axis);
  }
  return detail::require_whole(a, dim);
}

/// Rotating the shards of `dim` among the ranks keeps the layout.
constexpr Verdict rotate_shards(const Layout& x, const Name& dim) {
  return x.has(dim) ? Verdict{x} : detail::refuse_missing(dim);
}

/// Taking a range of `dim`, which must be whole, keeps the layout.
constexpr Verdict slice(const Layout& x, const Name& dim) { return detail::require_whole(x, dim); }

}  // namespace rules
}  // namespace tessera
