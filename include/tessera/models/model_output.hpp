#pragma once
// A model's hidden states and LM head, and objectives, which are functions of them.

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

#include "tessera/models/batch.hpp"
#include "tessera/parameter/parameter.hpp"
#include "tessera/tensor/loss_terms.hpp"

namespace tessera {

/// What a model makes of a batch: its final hidden states, and the head that turns them into logits.
///
/// Only `logits` stores logits. The losses compute them a few rows at a time, split over the vocabulary.
class ModelOutput {
 public:
  using Scalar = ShardedTensor<float, Auto>;  ///< A loss. It has no dimensions, but may be a pending sum.

  /// `hidden` has the dimensions `batch length embed`, and `head` has `vocab embed`. If the output is made under
  /// `NoGradients`, its losses, logits and hidden states have no gradient, wherever they are asked for.
  template <Real T, class Spec, class HeadSpec>
  ModelOutput(Batch batch, const ShardedTensor<T, Spec>& hidden, const Weight<HeadSpec>& head)
      : batch_(std::move(batch)),
        hidden_(hidden.untyped()),
        head_(detail::trusted, head.parameter(), head.layout()),
        recorded_(hidden.rank().tape().recording) {}

  /// The rows that it was computed from, with their targets.
  const Batch& batch() const { return batch_; }
  /// How `batch length` lies in it. Columns of the batch in this layout meet its results without communication.
  Layout token_layout() const;

  /// The hidden states after the last norm, as `batch length embed`, converted to `T`.
  template <Real T = float>
  ShardedTensor<T, Auto> hidden_states() const {
    return {detail::trusted, hidden_as(dtype_of<T>)};
  }
  /// The LM head, as an operand of `einsum`, `cross_entropy` and the like. It gets a gradient unless it is frozen.
  const Weight<Auto>& head() const { return head_; }

  /// The sum of the targets' cross-entropies, each times its weight.
  Scalar cross_entropy() const;
  /// The log-probability of each target, as `batch length`, and 0 where the target is ignored. Weights are not applied.
  ShardedTensor<float, Auto> token_logprobs() const;
  /// The sum of KL(teacher || this model) over the scored positions, each times its weight. Both models' logits are
  /// divided by `temperature`. The teacher gets no gradient, and may have another width and compute type.
  Scalar kl_divergence(const ModelOutput& teacher, float temperature = 1) const;
  /// The logits of the positions from `first_position` on, as `batch length vocab`.
  ShardedTensor<float, Auto> logits(std::int64_t first_position = 0) const;

  /// The same output, but a backward pass through its hidden states also adds the gradient of `aux_loss`, and calls
  /// `on_backward`. That is how a model keeps its routers balanced under a loss that knows nothing of them.
  ModelOutput with_aux_loss(const std::optional<Scalar>& aux_loss, std::function<void()> on_backward = {}) const;
  /// The value of that loss, for reports. It has no gradient, so adding it to a loss does not count it twice.
  const std::optional<Scalar>& aux_loss() const { return aux_loss_; }

 private:
  detail::Value hidden_as(DType dtype) const;
  template <class Function>
  Scalar with_hidden(const Function& function) const;

  Batch batch_;
  detail::Value hidden_;
  Weight<Auto> head_;
  bool recorded_;
  std::optional<Scalar> aux_loss_;
};

/// What one microbatch adds to a step's loss. Divide by a count of `output.batch().whole()`, such as
/// `Batch::mean_divisor`, so that it does not matter how the batch is cut.
using Objective = std::function<ModelOutput::Scalar(const ModelOutput& output)>;

/// The default objective: the mean next-token cross-entropy, weighted if the batch has weights.
ModelOutput::Scalar next_token_loss(const ModelOutput& output);

namespace detail {

/// `x`. A backward pass through it gives `aux_loss`, if there is one, the gradient 1, and calls `on_backward`.
Value with_backward_hook(const Value& x, const Value* aux_loss, std::function<void()> on_backward);

}  // namespace detail
}  // namespace tessera
