#pragma once
// Pipeline parallelism for a model of your own: typed, differentiable transfers between stages.

#include <functional>

#include "tessera/pipeline/chunks.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {

/// What crosses from one pipeline stage to another: a tensor of `T` in the layout `Spec`. Each rank sends its shard to
/// the rank that has its place in the other stage. Handing it another layout, or a pending sum, does not compile.
template <Real T, NamesLayout Spec>
class Boundary {
  using Carried = detail::Result<"Boundary", rules::boundary, Spec, Spec>;

 public:
  using Tensor = ShardedTensor<T, Carried>;   ///< What arrives.
  using Scalar = ShardedTensor<float, Auto>;  ///< A loss, or a term of one.

  /// Every stage declares it alike. Throws `LayoutError` if the shape does not fit the mesh, or is ragged.
  Boundary(Rank& rank, const Shape& shape) : form_{&rank, Spec::layout, shape} { detail::require_boundary(form_); }

  /// Sends `x` without waiting. The result is a zero through which `backward` receives the gradient of `x`, so add it
  /// to this stage's loss.
  template <class Given>
  Scalar send(const ShardedTensor<T, Given>& x, int stage) const {
    return detail::send_recorded(crossing(x), stage);
  }
  /// Waits for what `stage` sends. A backward pass through the result sends its gradient there.
  Tensor receive(int stage) const { return {detail::trusted, detail::receive_recorded(form_, dtype_of<T>, stage)}; }

  /// Runs a step's forward and backward passes as `schedule` says, and returns the sum of the microbatches' losses on
  /// every stage. `first(microbatch)` gives chunk 0 its input, `chunk(index, x)` applies one chunk, and
  /// `last(x, microbatch)` makes a loss of the last chunk's output.
  template <class First, class Chunk, class Last>
  Scalar run(const PipelineSchedule& schedule, const First& first, const Chunk& chunk, const Last& last) const {
    const auto pass = [&](int index, int microbatch, const std::vector<detail::Value>& inputs) {
      const Tensor x(detail::trusted, index == 0 ? crossing(first(microbatch)) : inputs[0]);
      const detail::Value y = crossing(chunk(index, x));
      if (index + 1 < schedule.chunks) return detail::ChunkResult{{y}};
      return detail::ChunkResult{{}, Scalar(last(Tensor(detail::trusted, y), microbatch))};
    };
    const auto boundary = [this](int /*microbatch*/) { return std::vector{form_}; };
    return detail::sum_over_stages(detail::run_schedule(*form_.rank, schedule, {dtype_of<T>, boundary, pass}));
  }

 private:
  template <class Given>
  detail::Value crossing(const ShardedTensor<T, Given>& x) const {
    using Accepted [[maybe_unused]] = detail::Result<"Boundary", rules::boundary, Given, Carried>;
    return detail::at_boundary(x.untyped(), form_);
  }

  detail::Form form_;
};

}  // namespace tessera
