#pragma once
// Typing rules for choosing experts, sending tokens to them, and grouped products.

#include "tessera/layout/network_rules.hpp"

namespace tessera {
namespace detail {

/// All dimensions but the last.
constexpr Names leading(const Layout& x) { return x.rank() == 0 ? Names{} : x.names() - Names{x.names().back()}; }

/// Accepts `x` if it has the tokens of `choices`, split alike, and then one more dimension.
constexpr Verdict require_tokens(const Layout& x, const Layout& choices) {
  if (choices.rank() == 0 || x.rank() != choices.rank() || leading(x) != leading(choices)) {
    return refuse_form("the operands must have the same dimensions, apart from the last.");
  }
  for (const Name& dim : leading(x)) {
    if (x.axes_of(dim) != choices.axes_of(dim)) return refuse_sharding(dim, x.axes_of(dim), choices.axes_of(dim));
  }
  return {x};
}

/// The axes of the rows that `dispatch` gives: those of the tokens and those of the experts.
constexpr Axes row_axes(const Layout& choices, const Layout& experts) {
  return choices.splitting() | experts.splitting();
}

/// Checks the rows and the group sizes of a grouped GEMM.
constexpr Verdict grouped_rows(const Layout& x, const Layout& sizes) {
  if (x.rank() != 2 || sizes.rank() != 1) return refuse_form("rows have two dimensions, and the groups' sizes one.");
  const Axes stray = sizes.splitting() - x.axes_at(0);
  if (stray.empty()) return rules::nonlinear(x);
  return refuse(Fault::mismatched_sharding,
                "the groups are split over '{axis}' and '{dim}' is not, so a rank would lack its rows' matrices. "
                "Dispatch the rows first.",
                stray[0], x.names()[0]);
}

}  // namespace detail

namespace rules {

/// Replaces the last dimension of `scores`, which must be whole, by `choice`.
constexpr Verdict top_k(const Layout& scores, const Name& choice) {
  if (scores.rank() == 0) return detail::refuse_form("the scores need a dimension to choose from.");
  if (!nonlinear(scores)) return nonlinear(scores);
  const Verdict whole = detail::require_whole(scores, scores.names().back());
  return whole ? rename(scores.unmarked(), scores.names().back(), choice) : whole;
}

/// `x` and `index` both hold their last dimension whole. The result lies like `x`, with the last dimension of `index`.
constexpr Verdict take_along(const Layout& x, const Layout& index) {
  if (const Verdict tokens = detail::require_tokens(x, index); !tokens) return tokens;
  for (const Layout* operand : {&x, &index}) {
    if (const Verdict whole = detail::require_whole(*operand, operand->names().back()); !whole) return whole;
  }
  return nonlinear(index) ? rename(x, x.names().back(), index.names().back()) : nonlinear(index);
}

/// The reverse of `take_along`: the last dimension becomes `dim`.
constexpr Verdict put_along(const Layout& x, const Layout& index, const Name& dim) {
  const Verdict taken = take_along(x, index);
  return taken ? rename(taken.layout, index.names().back(), dim) : taken;
}

/// The experts' axes split the tokens too, so that tokens are exchanged, or none of them does, so that each rank picks
/// its own experts' tokens from all. The result is the experts' layout.
constexpr Verdict plan_dispatch(const Layout& choices, const Layout& experts) {
  if (experts.rank() != 1 || experts != experts.unmarked()) {
    return detail::refuse_form("the experts' layout is one dimension without marks.");
  }
  if (const Verdict index = take_along(choices, choices); !index) return index;
  const Axes apart = experts.splitting() - choices.splitting();
  if (apart.empty() || apart == experts.splitting()) return {experts};
  return detail::refuse(Fault::mismatched_sharding,
                        "some of the experts' axes split the tokens, but '{axis}' does not. Reshard the tokens so that "
                        "all or none do.",
                        apart[0]);
}

/// The tokens' dimensions become one ragged dimension `rows`.
constexpr Verdict dispatch(const Layout& x, const Layout& choices, const Layout& experts) {
  if (const Verdict tokens = detail::require_tokens(x, choices); !tokens) return tokens;
  if (!nonlinear(x)) return nonlinear(x);
  const Layout rows =
      Layout().with_dim("rows", detail::row_axes(choices, experts)).with_dim(x.names().back(), x.axes_at(x.rank() - 1));
  return detail::accept(rows.with_reduced(x.reduced() - experts.splitting()));
}

/// The rows become tokens again, and keep their marks. Where each rank had only its own experts' share of the same
/// tokens, the result is a pending sum over the experts' axes too.
constexpr Verdict combine(const Layout& rows, const Layout& weights, const Layout& choices, const Layout& experts) {
  if (rows.rank() != 2) return detail::refuse_form("the rows have two dimensions.");
  if (const Axes axes = detail::row_axes(choices, experts); rows.axes_at(0) != axes) {
    return detail::refuse_sharding(rows.names()[0], rows.axes_at(0), axes);
  }
  if (const Verdict index = take_along(weights, choices); !index) return index;
  if (!nonlinear(weights)) return nonlinear(weights);
  const Layout tokens = choices.select(detail::leading(choices)).with_dim(rows.names()[1], rows.axes_at(1));
  return detail::accept(
      tokens.with_marks_of(rows).with_unreduced(rows.unreduced() | (experts.splitting() - choices.splitting())));
}

/// `x` is rows and a width. `w` is the groups, and that width and another in either order. If the shared width is
/// split, the result is a pending sum.
constexpr Verdict gmm(const Layout& x, const Layout& w, const Layout& sizes) {
  if (const Verdict rows = detail::grouped_rows(x, sizes); !rows) return rows;
  const Name& inner = x.names()[1];
  if (w.rank() != 3 || w.names()[0] != sizes.names()[0] || !w.has(inner) || inner == w.names()[0]) {
    return detail::refuse_form("the matrices must have the groups' dimension, and then the rows' width and one more.");
  }
  if (!nonlinear(w)) return nonlinear(w);
  if (w.axes_at(0) != sizes.axes_at(0)) return detail::refuse_sharding(w.names()[0], w.axes_at(0), sizes.axes_at(0));
  if (w.axes_of(inner) != x.axes_at(1)) return detail::refuse_sharding(inner, w.axes_of(inner), x.axes_at(1));
  const Name& outer = w.names()[w.names()[1] == inner ? 2 : 1];
  return detail::accept(x.select({x.names()[0]}).with_dim(outer, w.axes_of(outer)).with_unreduced(x.axes_at(1)));
}

/// `a` and `b` have the same rows. The result is the groups and their two widths: a pending sum over the axes that
/// split the rows but not the groups.
constexpr Verdict tgmm(const Layout& a, const Layout& b, const Layout& sizes) {
  if (const Verdict tokens = detail::require_tokens(a, b); !tokens) return tokens;
  for (const Layout* operand : {&a, &b}) {
    if (const Verdict rows = detail::grouped_rows(*operand, sizes); !rows) return rows;
  }
  const Layout dims = sizes.unmarked().with_dim(a.names()[1], a.axes_at(1)).with_dim(b.names()[1], b.axes_at(1));
  return detail::accept(dims.with_unreduced(a.axes_at(0) - sizes.splitting()));
}

}  // namespace rules
}  // namespace tessera
