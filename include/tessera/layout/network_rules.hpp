#pragma once
// Typing rules for the fused operations of a transformer.

#include "tessera/layout/shape_rules.hpp"

namespace tessera {
namespace detail {

constexpr Verdict refuse_form(std::string_view reason) { return refuse(Fault::mismatched_dimensions, reason); }

/// `operand` with its split dimensions as they are, and reduced wherever only `partner` is split or reduced. A local
/// gradient for `operand` is a partial sum over just those axes.
constexpr Layout shared_with(const Layout& operand, const Layout& partner) {
  return operand.unmarked().with_reduced((partner.splitting() | partner.reduced()) - operand.splitting());
}

/// Whether `hidden` is the dimensions `tokens` and then a width, and `head` a vocabulary and then that width.
constexpr bool scores_tokens(const Layout& hidden, const Layout& head, const Names& tokens) {
  return head.rank() == 2 && hidden.rank() == tokens.size() + 1 && hidden.names().starts_with(tokens) &&
         hidden.names().back() == head.names()[1];
}

/// Keys or values whose batch and heads are split like those of the queries `q`, and that are otherwise whole.
constexpr Layout keys_for(const Layout& q, const Layout& keys) {
  const Names& names = keys.names();
  return Layout(names).with_axes(names[0], q.axes_at(0)).with_axes(names[2], q.axes_at(2));
}

}  // namespace detail

namespace rules {

/// Where a norm's `scale` goes before it multiplies `x`: split like the dimension it scales, with its marks kept. An
/// axis that it is gathered over, and that splits `x` elsewhere, becomes a mark too.
constexpr Layout realigned_scale(const Layout& x, const Layout& scale) {
  const Layout dims = x.select(scale.names());
  return dims.with_reduced((scale.reduced() | (scale.splitting() & x.axes())) - dims.splitting());
}

/// `scale` has the one dimension `dim`, laid out in any way. The result lies like `x`.
constexpr Verdict rms_norm(const Layout& x, const Layout& scale, const Name& dim) {
  if (!x.has(dim) || !scale.has(dim)) return detail::refuse_missing(dim);
  if (scale.rank() != 1)
    return detail::refuse_form("a scale or a bias must have only the dimension that is normalised.");
  return nonlinear(scale) ? nonlinear(x) : nonlinear(scale);
}

/// `scale` and `bias` are each like the scale of `rms_norm`. The result lies like `x`.
constexpr Verdict layer_norm(const Layout& x, const Layout& scale, const Layout& bias, const Name& dim) {
  const Verdict scaled = rms_norm(x, scale, dim);
  return scaled ? rms_norm(x, bias, dim) : scaled;
}

/// `x` is batch, length, heads and a whole width, in that order.
constexpr Verdict rope(const Layout& x) {
  if (x.rank() != 4) return detail::refuse_form("the operand must have four dimensions: batch, length, heads, width.");
  return detail::require_whole(x, x.names()[3]);
}

/// Each operand is batch, length, heads and width. Batch and heads are split alike, and only the queries' length may
/// be split besides. The result lies like `q`, with the width of `v`.
constexpr Verdict attention(const Layout& q, const Layout& k, const Layout& v) {
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4) {
    return detail::refuse_form("each operand must have four dimensions: batch, length, heads, width.");
  }
  for (std::size_t i = 0; i < 4; ++i) {
    const bool meets_q = (i != 0 && i != 3) || k.names()[i] == q.names()[i];
    if (meets_q && (i == 3 || k.names()[i] == v.names()[i])) continue;
    return detail::refuse(Fault::mismatched_dimensions,
                          "the keys have '{dim}' where the {other} have another name. Rename or transpose one.", {},
                          k.names()[i], meets_q ? "values" : "queries");
  }
  bool is_query = true;
  for (const Layout* operand : {&q, &k, &v}) {
    if (!nonlinear(*operand)) return nonlinear(*operand);
    for (std::size_t i = 0; i < 4; ++i) {
      const Axes axes = operand->axes_at(i);
      const Name& dim = operand->names()[i];
      if (i % 2 == 0 && axes != q.axes_at(i)) return detail::refuse_sharding(dim, axes, q.axes_at(i));
      const bool may_be_split = i % 2 == 0 || (i == 1 && is_query);
      if (!may_be_split && !axes.empty()) return detail::refuse_gather(dim, axes[0]);
    }
    is_query = false;
  }
  return rename(q, q.names()[3], v.names()[3]);
}

/// `table` is rows, then a width. The result has the ids' dimensions and the width, and is a pending sum over the
/// axes that split the rows, since one rank along them holds each.
constexpr Verdict lookup(const Layout& table, const Layout& ids) {
  if (table.rank() != 2 || ids.rank() == max_dimensions) {
    return detail::refuse_form("the table must have two dimensions, rows and width, and the ids fewer than 8.");
  }
  if (!nonlinear(table)) return nonlinear(table);
  if (!nonlinear(ids)) return nonlinear(ids);
  return detail::accept(ids.unmarked().with_dim(table.names()[1], table.axes_at(1)).with_unreduced(table.axes_at(0)));
}

/// `hidden` is the targets' dimensions, then a whole width; `head` is the vocabulary, then that width. The result is a
/// scalar: a pending sum over the axes that split the targets.
constexpr Verdict cross_entropy(const Layout& hidden, const Layout& head, const Layout& targets) {
  if (!detail::scores_tokens(hidden, head, targets.names())) {
    return detail::refuse_form(
        "the first operand must have the targets' dimensions and then a width, and the second a vocabulary and then "
        "that width.");
  }
  for (const Layout* operand : {&hidden, &head, &targets}) {
    if (!nonlinear(*operand)) return nonlinear(*operand);
    const Axes axes = operand->axes_of(head.names()[1]);
    if (!axes.empty()) return detail::refuse_gather(head.names()[1], axes[0]);
  }
  for (const Name& dim : targets.names()) {
    if (hidden.axes_of(dim).starts_with(targets.axes_of(dim))) continue;
    return detail::refuse_sharding(dim, hidden.axes_of(dim), targets.axes_of(dim));
  }
  const Verdict logits = detail::accept(hidden.select(targets.names()).with_dim(head.names()[0], head.axes_at(0)));
  return logits ? Verdict{Layout().with_unreduced(hidden.splitting())} : logits;
}

/// The operands are those of `cross_entropy`. The result has the targets' dimensions, split as they are in `hidden`.
constexpr Verdict token_logprobs(const Layout& hidden, const Layout& head, const Layout& targets) {
  const Verdict loss = cross_entropy(hidden, head, targets);
  return loss ? Verdict{hidden.select(targets.names())} : loss;
}

/// `weights` has the targets' dimensions, and may be split as they may.
constexpr Verdict weighted_cross_entropy(const Layout& hidden, const Layout& head, const Layout& targets,
                                         const Layout& weights) {
  if (weights.names() != targets.names()) return detail::refuse_form("the weights must have the targets' dimensions.");
  const Verdict loss = cross_entropy(hidden, head, targets);
  return loss ? cross_entropy(hidden, head, weights) : loss;
}

/// Student and teacher are each a `hidden` and a `head` as in `cross_entropy`, with the same tokens and vocabulary,
/// split alike. Their widths need not meet. `weights` has the tokens' dimensions.
constexpr Verdict weighted_kl_divergence(const Layout& hidden, const Layout& head, const Layout& teacher_hidden,
                                         const Layout& teacher_head, const Layout& weights) {
  if (!detail::scores_tokens(hidden, head, weights.names()) ||
      !detail::scores_tokens(teacher_hidden, teacher_head, weights.names()) ||
      head.names()[0] != teacher_head.names()[0]) {
    return detail::refuse_form(
        "both hidden states must have the tokens' dimensions and then a width, both heads one vocabulary and then that "
        "width, and any weights the tokens' dimensions.");
  }
  const Verdict loss = cross_entropy(hidden, head, weights);
  if (!loss) return loss;
  for (const Name& dim : weights.names()) {
    if (hidden.axes_of(dim) != teacher_hidden.axes_of(dim))
      return detail::refuse_sharding(dim, hidden.axes_of(dim), teacher_hidden.axes_of(dim));
  }
  if (head.axes_at(0) != teacher_head.axes_at(0))
    return detail::refuse_sharding(head.names()[0], head.axes_at(0), teacher_head.axes_at(0));
  return cross_entropy(teacher_hidden, teacher_head, weights);
}

/// The same without weights.
constexpr Verdict kl_divergence(const Layout& hidden, const Layout& head, const Layout& teacher_hidden,
                                const Layout& teacher_head) {
  const Names tokens = hidden.rank() > 0 ? hidden.names() - Names{hidden.names().back()} : Names();
  return weighted_kl_divergence(hidden, head, teacher_hidden, teacher_head, Layout(tokens));
}

}  // namespace rules
}  // namespace tessera
