#pragma once
// Embedding lookup and the losses over a vocabulary, which may be split, evenly or not. No loss stores the logits
// `hidden * head`: they exist a few rows at a time.

#include <cstdint>
#include <optional>

#include "tessera/layout/network_rules.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {
namespace detail {

Value lookup(const Value& table, const Value& ids, DType dtype, std::int64_t padding_id);
Value cross_entropy(const Value& hidden, const Value& head, const Value& targets, const Value* weights = nullptr);
Value token_logprobs(const Value& hidden, const Value& head, const Value& targets);
Value kl_divergence(const Value& hidden, const Value& head, const Value& teacher_hidden, const Value& teacher_head,
                    const Value* weights, float temperature);
Value target_mask(const Value& targets);

}  // namespace detail

/// The rows of `table` that `ids` name. Where the rows are split, the result is a pending sum. An id outside the table
/// is an `InputError`. Looking up `padding_id` adds nothing to the table's gradient.
template <Real T, Operand Table, class Ids>
auto lookup(const Table& table, const ShardedTensor<std::int32_t, Ids>& ids,
            std::optional<std::int64_t> padding_id = {}) {
  using Out = detail::Result<"lookup", rules::lookup, typename Table::spec, Ids>;
  return ShardedTensor<T, Out>(
      detail::trusted, detail::lookup(table.untyped(dtype_of<T>), ids.untyped(), dtype_of<T>, padding_id.value_or(-1)));
}

/// The summed cross-entropy of the logits `hidden * head` against `targets`; a negative target counts for nothing.
///
/// The gradients are taken in the forward pass. The result is a pending sum over the axes that split the tokens.
template <Real T, class Hidden, Operand Head, class Targets>
auto cross_entropy(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<std::int32_t, Targets>& targets) {
  using Out = detail::Result<"cross_entropy", rules::cross_entropy, Hidden, typename Head::spec, Targets>;
  return ShardedTensor<float, Out>(
      detail::trusted, detail::cross_entropy(hidden.untyped(), head.untyped(dtype_of<T>), targets.untyped()));
}

/// The sum of each token's cross-entropy times its weight, at the same cost. `weights` has the targets' dimensions.
template <Real T, class Hidden, Operand Head, class Targets, Real W, class Weights>
auto cross_entropy(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<std::int32_t, Targets>& targets, const ShardedTensor<W, Weights>& weights) {
  using Out =
      detail::Result<"cross_entropy", rules::weighted_cross_entropy, Hidden, typename Head::spec, Targets, Weights>;
  return ShardedTensor<float, Out>(detail::trusted, detail::cross_entropy(hidden.untyped(), head.untyped(dtype_of<T>),
                                                                          targets.untyped(), &weights.untyped()));
}

/// Each target's log-probability under the logits `hidden * head`, or 0 for a negative target.
///
/// The backward pass computes the logits again, so prefer `cross_entropy` where the weights are known beforehand.
template <Real T, class Hidden, Operand Head, class Targets>
auto token_logprobs(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                    const ShardedTensor<std::int32_t, Targets>& targets) {
  using Out = detail::Result<"token_logprobs", rules::token_logprobs, Hidden, typename Head::spec, Targets>;
  return ShardedTensor<float, Out>(
      detail::trusted, detail::token_logprobs(hidden.untyped(), head.untyped(dtype_of<T>), targets.untyped()));
}

/// The sum over the tokens of KL(teacher || student), for distillation. Each distribution is the softmax of its logits
/// divided by `temperature`, and the result is not multiplied by the temperature's square.
///
/// The teacher gets no gradient, and may have another width and element type. The result lies as `cross_entropy`'s.
template <Real T, class Hidden, Operand Head, Real U, class TeacherHidden, Operand TeacherHead>
auto kl_divergence(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<U, TeacherHidden>& teacher_hidden, const TeacherHead& teacher_head,
                   float temperature = 1) {
  using Out = detail::Result<"kl_divergence", rules::kl_divergence, Hidden, typename Head::spec, TeacherHidden,
                             typename TeacherHead::spec>;
  return ShardedTensor<float, Out>(
      detail::trusted, detail::kl_divergence(hidden.untyped(), head.untyped(dtype_of<T>), teacher_hidden.untyped(),
                                             teacher_head.untyped(dtype_of<U>), nullptr, temperature));
}

/// The same, with each token's divergence times its weight. `target_mask` gives weights that leave out padding.
template <Real T, class Hidden, Operand Head, Real U, class TeacherHidden, Operand TeacherHead, Real W, class Weights>
auto kl_divergence(const ShardedTensor<T, Hidden>& hidden, const Head& head,
                   const ShardedTensor<U, TeacherHidden>& teacher_hidden, const TeacherHead& teacher_head,
                   const ShardedTensor<W, Weights>& weights, float temperature = 1) {
  using Out = detail::Result<"kl_divergence", rules::weighted_kl_divergence, Hidden, typename Head::spec, TeacherHidden,
                             typename TeacherHead::spec, Weights>;
  return ShardedTensor<float, Out>(
      detail::trusted, detail::kl_divergence(hidden.untyped(), head.untyped(dtype_of<T>), teacher_hidden.untyped(),
                                             teacher_head.untyped(dtype_of<U>), &weights.untyped(), temperature));
}

/// 1 for each target that counts, and 0 for each negative one.
template <class Targets>
auto target_mask(const ShardedTensor<std::int32_t, Targets>& targets) {
  using Out = detail::Result<"target_mask", rules::nonlinear, Targets>;
  return ShardedTensor<float, Out>(detail::trusted, detail::target_mask(targets.untyped()));
}

}  // namespace tessera
