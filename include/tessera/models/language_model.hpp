#pragma once

#include <cstdint>

#include "tessera/nn/module.hpp"
#include "tessera/runtime/token_batch.hpp"

namespace tessera {

/// What training, evaluation and generation need of a model. Derive from it to use them with your own.
///
/// Every rank passes the whole batch and computes its own part. Any number of rows and positions fits any mesh.
class LanguageModel {
 public:
  virtual ~LanguageModel() = default;

  virtual Rank& rank() const = 0;
  virtual void visit(ParameterVisitor& visitor) const = 0;

  /// The sum of the counted targets' cross-entropies. It may be a pending sum; `item` finishes it.
  virtual ShardedTensor<float, Auto> summed_loss(const TokenBatch& batch) const = 0;

  /// The logits, as `batch length vocab`, of the positions from `first_position` on. Targets are not read.
  virtual ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const = 0;
};

}  // namespace tessera
