#pragma once
// Typing rules for the operations that step along a sequence. Their operands start with a batch and a whole length.

#include "tessera/layout/network_rules.hpp"

namespace tessera {
namespace detail {

/// The dimensions of `x` from number `first` to before number `end`.
constexpr Names names_between(const Layout& x, std::size_t first, std::size_t end) {
  Names names;
  for (std::size_t i = first; i < end; ++i) names.push_back(x.names()[i]);
  return names;
}

}  // namespace detail

namespace rules {

/// `x` is batch, length and channel dimensions; `weights` is those channel dimensions and whole taps. Where only `x`
/// has a minor axis on a channel dimension, the weights are sliced. The result lies like `x`.
constexpr Verdict causal_convolution(const Layout& x, const Layout& weights) {
  const Names channels = detail::names_between(x, 2, x.rank());
  if (channels.empty() || weights.rank() != channels.size() + 1 || !weights.names().starts_with(channels) ||
      x.has(weights.names().back())) {
    return detail::refuse_form(
        "the first operand must have a batch, a length and channel dimensions, and the second those channel dimensions "
        "and then taps.");
  }
  for (const Name& dim : channels) {
    if (!x.axes_of(dim).starts_with(weights.axes_of(dim)))
      return detail::refuse_sharding(dim, x.axes_of(dim), weights.axes_of(dim));
  }
  if (const Verdict taps = detail::require_whole(weights, weights.names().back()); !taps) return taps;
  if (!nonlinear(weights)) return nonlinear(weights);
  return nonlinear(x) ? detail::require_whole(x, x.names()[1]) : nonlinear(x);
}

/// `q` and `k` are batch, length, heads and width. `v` has one more dimension before its own width: the value heads
/// that share a key head. The gates have all of its dimensions but that width. Only batch and heads may be split, and
/// alike in all five. The result lies like `v`.
constexpr Verdict delta_rule(const Layout& q, const Layout& k, const Layout& v, const Layout& log_decay,
                             const Layout& beta) {
  if (q.rank() != 4 || k.names() != q.names() || v.rank() != 5 ||
      !v.names().starts_with(detail::names_between(q, 0, 3)) || log_decay.names() != detail::names_between(v, 0, 4) ||
      beta.names() != log_decay.names()) {
    return detail::refuse_form(
        "queries and keys must be batch, length, heads, width; values batch, length, heads, members, width; and each "
        "gate batch, length, heads, members.");
  }
  for (const Layout* operand : {&v, &q, &k, &log_decay, &beta}) {
    if (!nonlinear(*operand)) return nonlinear(*operand);
    for (std::size_t i = 0; i < operand->rank(); ++i) {
      const Axes axes = operand->axes_at(i);
      const bool may_be_split = i == 0 || i == 2;
      if (may_be_split && axes != v.axes_at(i)) return detail::refuse_sharding(operand->names()[i], axes, v.axes_at(i));
      if (!may_be_split && !axes.empty()) return detail::refuse_gather(operand->names()[i], axes[0]);
    }
  }
  return {v};
}

}  // namespace rules
}  // namespace tessera
