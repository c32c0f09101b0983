#pragma once
// The interface of a causal language model.

#include <cstdint>
#include <optional>
#include <typeinfo>
#include <vector>

#include "tessera/models/model_output.hpp"
#include "tessera/nn/experts_config.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/runtime/token_batch.hpp"
#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

/// What training, evaluation and generation need of a model. Derive from it to use them with your own.
///
/// `DecoderBase` implements all of it for a stack of layers. A model that does not override `forward` trains only on
/// its own loss, and on batches that every rank holds whole.
class LanguageModel {
 public:
  using Scalar = ModelOutput::Scalar;  ///< A loss. It has no dimensions, but may be a pending sum.

  virtual ~LanguageModel() = default;

  /// The rank that it was built on.
  virtual Rank& rank() const = 0;
  /// Names every parameter, which makes the model a `Module`.
  virtual void visit(ParameterVisitor& visitor) const = 0;

  /// The final hidden states and the head.
  ///
  /// A backward pass through them counts as training: routers count their choices, and the gradients of the aux losses
  /// are added, at the weight that suits a loss which is a mean over `batch.whole()`.
  virtual ModelOutput forward(const Batch& batch) const;
  /// `forward` without gradients, as for a teacher or a reference model.
  ModelOutput infer(const Batch& batch) const;
  /// What a microbatch adds to a step's loss: `objective` of the model's output, plus the model's aux losses.
  virtual Scalar microbatch_loss(const Batch& part, const Objective& objective) const;

  /// The sum of the counted targets' cross-entropies. It may be a pending sum; `item` finishes it.
  virtual Scalar summed_loss(const TokenBatch& batch) const = 0;
  /// What `part` adds to the model's own training loss on `whole`, of which it is some rows. By default that is the
  /// mean cross-entropy. `accumulate_gradients` calls it when it has no objective, and rows that every rank holds.
  virtual Scalar training_loss(const TokenBatch& part, const TokenBatch& whole) const;

  /// Whether `microbatch_loss` and `forward` give all that `training_loss` and `summed_loss` would. The trainer then
  /// reads only each rank's own rows. The shipped families say so, but not classes that derive from them.
  virtual bool takes_local_rows() const { return false; }
  /// Whether it runs a large enough microbatch as two halves: the batch split, which only a model with experts makes.
  virtual bool uses_batch_split() const { return false; }

  /// Call it after each optimizer step, saying whether that was applied. It moves the routers' biases, and returns each
  /// MoE layer's load in that step's training passes.
  virtual std::vector<ExpertLoad> finish_step(bool /*applied*/) const { return {}; }
  /// Internal: starts what `finish_step` would wait for, so that the optimizer's read brings it along.
  virtual void prepare_finish_step() const {}

  ///@{
  /// Internal, for pipelines; `DecoderBase` implements them. `place_on_stages` runs whenever the parameters are listed.
  /// `run_pipeline` adds the gradients of `parts` and returns their loss, which `loss_of` would give for each.
  /// `run_pieces` calls `after_each` after the embedding, each layer and the loss.
  virtual void place_on_stages() const {}
  virtual Scalar run_pipeline(const std::vector<Batch>& parts, const Objective& objective,
                              const std::function<Scalar(const Batch&)>& loss_of) const;
  virtual void run_pieces(const Batch& /*batch*/, const std::function<void()>& /*after_each*/) const {}
  ///@}
  /// The number of layers in each of a pipeline's chunks. It is empty unless the model is cut into stages.
  virtual std::vector<std::int64_t> pipeline_cuts() const { return {}; }

  /// The logits, as `batch length vocab`, of the positions from `first_position` on.
  virtual ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const = 0;

  /// Whether it decodes with a KV cache. If not, `generate` runs the whole text again for each token.
  virtual bool uses_cache() const { return false; }
  /// Prefill and decode: `logits` for rows that continue those that the KV cache has seen. The cache takes them in.
  /// If the cache has sequences and the batch no positions, each row's positions go on from its sequence.
  ShardedTensor<float, Auto> continued_logits(const TokenBatch& batch, std::int64_t first_position,
                                              DecodingCache& cache) const;
  /// The mesh axes over which a pass splits its rows. Without an answer, `generate_batch` runs one prompt at a time.
  virtual std::optional<Axes> batch_axes() const { return std::nullopt; }

 protected:
  /// Override it with `uses_cache`. It hands the cache to every operation that looks at earlier positions, and counts
  /// positions from `cache.length()`.
  virtual ShardedTensor<float, Auto> logits_with_cache(const TokenBatch& batch, std::int64_t first_position,
                                                       DecodingCache& cache) const;
};

}  // namespace tessera
