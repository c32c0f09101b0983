#pragma once
// The untyped pipeline beneath `Boundary` and the decoders. All stages call these functions together.

#include <functional>
#include <optional>
#include <vector>

#include "tessera/pipeline/schedule.hpp"
#include "tessera/tensor/loss_terms.hpp"

namespace tessera::detail {

using StageLoss = ShardedTensor<float, Auto>;

/// What one chunk makes of one microbatch.
struct ChunkResult {
  std::vector<Value> outputs{};  ///< For the next chunk.
  std::optional<StageLoss> loss{};
};

/// A model that is cut into chunks.
struct ChunkWork {
  DType dtype;
  /// The tensors that cross each cut, for a microbatch. Both sides know them, so they need no handshake.
  std::function<std::vector<Form>(int microbatch)> boundary;
  std::function<ChunkResult(int chunk, int microbatch, const std::vector<Value>& inputs)> run;
  /// The chunks before this one are frozen, so no gradient need go back to them.
  int first_trained_chunk = 0;
};

/// Runs the forward and backward passes of a step, and returns this stage's part of the loss.
StageLoss run_schedule(Rank& rank, const PipelineSchedule& schedule, const ChunkWork& work);

/// Takes microbatch 0 through so many chunks, and returns this stage's part of the loss. If every stage then calls
/// `backward` on its own, the gradients go back through all of them.
StageLoss run_in_order(Rank& rank, int chunks, const ChunkWork& work);

/// The sum of the stages' parts. Its gradient goes to this stage's.
StageLoss sum_over_stages(const StageLoss& own);

/// Gives every stage a tensor that only the last one has. No gradient flows through it.
Value from_last_stage(Rank& rank, const std::optional<Value>& x);

/// Throws unless tensors of this form can cross a boundary.
void require_boundary(const Form& form);
/// `x` in the boundary's layout. Throws if its shape is another.
Value at_boundary(const Value& x, const Form& boundary);
/// The recorded transfers of `Boundary`.
StageLoss send_recorded(const Value& x, int stage);
Value receive_recorded(const Form& form, DType dtype, int stage);

}  // namespace tessera::detail
