#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "tessera/nn/experts_config.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/runtime/token_batch.hpp"
#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

/// What training, evaluation and generation need of a model. Derive from it to use them with your own.
///
/// Every rank passes the whole batch and computes its own part. Any number of rows and positions fits any mesh.
class LanguageModel {
 public:
  using Scalar = ShardedTensor<float, Auto>;  ///< A loss. It has no dimensions, but may have marks.

  virtual ~LanguageModel() = default;

  /// The rank that it was built on.
  virtual Rank& rank() const = 0;
  /// Names every parameter, which makes the model a `Module`.
  virtual void visit(ParameterVisitor& visitor) const = 0;

  /// The sum of the counted targets' cross-entropies. It may be a pending sum; `item` finishes it.
  virtual Scalar summed_loss(const TokenBatch& batch) const = 0;

  /// What `part` adds to the loss that training minimises on `whole`, of which it is some rows. By default that is the
  /// mean cross-entropy.
  virtual Scalar training_loss(const TokenBatch& part, const TokenBatch& whole) const {
    return summed_loss(part) / static_cast<float>(std::max<std::int64_t>(whole.counted_targets(), 1));
  }

  /// Call it after each optimizer step, saying whether that was applied. It moves the routers' biases, and returns each
  /// sparse layer's load in that step's training passes.
  virtual std::vector<ExpertLoad> finish_step(bool /*applied*/) const { return {}; }

  /// The logits, as `batch length vocab`, of the positions from `first_position` on. Targets are not read.
  virtual ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const = 0;

  /// Whether `continued_logits` works. If not, `generate` runs the whole text again for each token.
  virtual bool uses_cache() const { return false; }

  /// As `logits`, for rows that continue those that `cache` has seen. The cache takes them in.
  ShardedTensor<float, Auto> continued_logits(const TokenBatch& batch, std::int64_t first_position,
                                              DecodingCache& cache) const {
    if (!uses_cache())
      throw InputError("continued_logits: this model does not use a cache. Call logits on whole rows.");
    const NoGradients untracked(rank());
    auto result = logits_with_cache(batch, first_position, cache);
    cache.advance(batch.length);
    return result;
  }

 protected:
  /// Override it with `uses_cache`. It hands the cache to every operation that looks at earlier positions, and counts
  /// positions from `cache.length()`.
  virtual ShardedTensor<float, Auto> logits_with_cache(const TokenBatch& /*batch*/, std::int64_t /*first_position*/,
                                                       DecodingCache& /*cache*/) const {
    throw InputError("a model that says it uses a cache must override logits_with_cache");
  }
};

}  // namespace tessera
