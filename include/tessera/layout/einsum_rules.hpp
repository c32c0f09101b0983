#pragma once
// Typing and planning the product of two tensors. Shared names are contracted unless the result has them.

#include "tessera/layout/elementwise_rules.hpp"

namespace tessera {
namespace detail {

constexpr Names contracted(const Layout& a, const Layout& b, const Names& out) { return (a.names() & b.names()) - out; }

/// Checks the operands' names and pending sums, for both forms of einsum.
constexpr Verdict einsum_operands(const Layout& a, const Layout& b, const Names& out) {
  if (const Names stray = out - a.names() - b.names(); !stray.empty()) return refuse_missing(stray[0]);
  if (const Names lone = either(a.names() - b.names() - out, b.names() - a.names() - out); !lone.empty()) {
    return refuse(Fault::mismatched_dimensions,
                  "'{dim}' is in one operand only, and not in the result. Add it to the result, rename it to meet the "
                  "other operand, or sum over it first.",
                  {}, lone[0]);
  }
  const Axes unpaired = (a.unreduced() - b.reduced()) | (b.unreduced() - a.reduced());
  return unpaired.empty() ? Verdict{} : refuse_unreduced(unpaired[0]);
}

/// The layouts of the two operands and of their product while each rank multiplies its own shards.
struct EinsumPlan {
  Layout a, b, product;
};

/// Chooses how each dimension is split while multiplying, so that little moves before the product and after it.
constexpr EinsumPlan plan_einsum(const Layout& a, const Layout& b, const Layout& out) {
  const Names inner = contracted(a, b, out.names());
  const Axes pending = (a.unreduced() & b.reduced()) | (b.unreduced() & a.reduced());
  Layout summed(inner);
  Layout kept(out.names());
  Axes taken = pending;
  const auto claim = [&taken](Layout& layout, const Name& dim, const Axes& wanted) {
    if (!layout.axes_of(dim).empty()) return;
    Axes granted;
    while (granted.size() < wanted.size() && !taken.contains(wanted[granted.size()])) {
      granted.push_back(wanted[granted.size()]);
    }
    layout = layout.with_axes(dim, granted);
    taken = taken | granted;
  };

  // In order of preference: contractions that already agree, slices toward the result, then what an operand has.
  for (const Name& dim : inner) {
    if (a.axes_of(dim) == b.axes_of(dim)) claim(summed, dim, a.axes_of(dim));
  }
  for (const Name& dim : out.names()) {
    const Axes wanted = out.axes_of(dim);
    const Axes own = a.axes_of(dim) | b.axes_of(dim);
    const bool only_slices = wanted.starts_with(a.axes_of(dim)) && wanted.starts_with(b.axes_of(dim));
    if (only_slices && ((wanted - own) & (a.splitting() | b.splitting())).empty()) claim(kept, dim, wanted);
  }
  for (const Layout* operand : {&a, &b}) {
    for (const Name& dim : out.names()) claim(kept, dim, operand->axes_of(dim));
  }
  for (const Layout* operand : {&a, &b}) {
    for (const Name& dim : inner) claim(summed, dim, operand->axes_of(dim));
  }

  // An operand is reduced wherever only the other is split, since its gradient is a partial sum over those axes.
  const auto in_use = [&](const Layout& operand) {
    Layout layout;
    for (const Name& dim : operand.names()) layout = layout.with_dim(dim, kept.axes_of(dim) | summed.axes_of(dim));
    layout = layout.with_unreduced(operand.unreduced() & pending);
    return layout.with_reduced(taken - layout.axes());
  };
  return {in_use(a), in_use(b), kept.with_unreduced(summed.splitting() | pending)};
}

}  // namespace detail

namespace rules {

/// Infers the result's layout, and refuses whatever would move data.
constexpr Verdict einsum(const Layout& a, const Layout& b, const Names& out) {
  if (const Verdict operands = detail::einsum_operands(a, b, out); !operands) return operands;
  for (const Name& dim : a.names() & b.names()) {
    const Axes in_a = a.axes_of(dim);
    const Axes in_b = b.axes_of(dim);
    if (!in_a.empty() && !in_b.empty() && in_a != in_b) return detail::refuse_sharding(dim, in_a, in_b);
  }
  const Names inner = detail::contracted(a, b, out);
  for (const Name& dim : inner) {
    if (a.axes_of(dim).empty() || b.axes_of(dim).empty()) continue;
    return detail::refuse(Fault::ambiguous_contraction,
                          "the contracted '{dim}' is split over '{axis}', so each rank gets a partial sum. Name the "
                          "result's layout with einsum<P<...>>: replicated, split over '{axis}', or unreduced({axis}).",
                          a.axes_of(dim)[0], dim);
  }
  Layout result;
  for (const Name& dim : out) result = result.with_dim(dim, a.axes_of(dim) | b.axes_of(dim));
  const Verdict verdict = detail::accept(result.with_unreduced(a.unreduced() | b.unreduced()));
  if (!verdict) return verdict;
  for (const Name& dim : inner) {
    const Axes axes = a.axes_of(dim) | b.axes_of(dim);
    if (axes.empty()) continue;
    return detail::refuse(Fault::hidden_communication,
                          "only one operand splits the contracted '{dim}' over '{axis}', so data would have to move. "
                          "Reshard that operand, or name the result's layout with einsum<P<...>>.",
                          axes[0], dim);
  }
  return verdict;
}

/// The result has the layout `to`, however the operands lie.
constexpr Verdict einsum_to(const Layout& a, const Layout& b, const Layout& to) {
  if (const Verdict operands = detail::einsum_operands(a, b, to.names()); !operands) return operands;
  const Axes pending = a.unreduced() | b.unreduced();
  Axes stray = to.unreduced() - pending;
  Axes finished;  // The axes of the contraction over which the result is no pending sum.
  for (const Name& dim : detail::contracted(a, b, to.names())) {
    const bool alike = a.axes_of(dim) == b.axes_of(dim);
    if (alike) stray = stray - a.axes_of(dim);
    finished = finished | (alike ? a.axes_of(dim) - to.unreduced() : a.axes_of(dim) | b.axes_of(dim));
  }
  if (!pending.empty() && !(to.unreduced() - pending).empty() && !(stray | finished).empty()) {
    return detail::refuse(Fault::unreduced_operand,
                          "an operand is a pending sum over '{axis}', so the result can leave pending all of the "
                          "contraction or none of it. Mark all its axes, or finish that sum first.",
                          pending[0]);
  }
  if (stray.empty()) return {to};
  return detail::refuse(Fault::bad_unreduced_output,
                        "the result is marked unreduced({axis}), but no contracted dimension is split over '{axis}' "
                        "alike in both operands. Drop the mark, or reshard the operands.",
                        stray[0]);
}

}  // namespace rules
}  // namespace tessera
