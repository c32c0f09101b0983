#pragma once
// Delayed scaling for fp8: scales from the amax history of earlier steps, as in Transformer Engine.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "tessera/parameter/parameter.hpp"

namespace tessera {
namespace detail {

/// A tensor's role in a GEMM.
enum class Part : std::uint8_t { activations, weights, gradients };
inline constexpr std::int64_t part_count = 3;

}  // namespace detail

/// The state of delayed scaling for one GEMM: the amax (largest magnitude) of its activations, weights and gradients in
/// each of the latest steps.
///
/// A scale is 1 at first, and then covers the largest amax in the history. It changes only in `finish_step`, so
/// microbatches and recomputation all see the same scale. Passes under `NoGradients` are not recorded.
class AmaxHistory {
 public:
  /// Remembers `steps` steps.
  explicit AmaxHistory(Rank& rank, std::int64_t steps = 1024);

  /// The state, for checkpoints. Each `Part` has a row: its range (0 at first), then each step's amax, newest first.
  const AnyParameter& values() const { return values_; }

  /// Ends a step for all these histories, with one all-reduce. A step that was not applied is forgotten. Every rank
  /// must call it; `AdamW` does so for the histories of its parameters.
  static void finish_step(std::span<const std::shared_ptr<AmaxHistory>> histories, bool applied = true);
  /// Internal: the start of that. The result does the rest, once it is told whether the step was applied.
  static std::function<void(bool)> start_finishing(std::span<const std::shared_ptr<AmaxHistory>> histories);

  ///@{
  /// Internal: the range that a part's codes cover in this step, and the recording of an amax for later steps.
  float range(detail::Part part, DType codes) const;
  void observe(detail::Part part, const Array& largest);
  ///@}

 private:
  const std::vector<float>& on_host() const;
  void push(std::span<const float> largest);

  AnyParameter values_;
  Array observed_;  // This rank's amax of each part in the current step.
  // A host copy of the state, since reading a GPU synchronises it. Loading a checkpoint invalidates the copy.
  mutable std::vector<float> mirror_;
  mutable std::uint64_t mirrored_version_ = 0;
};

}  // namespace tessera
