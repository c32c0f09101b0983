#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tessera/parameter/parameter.hpp"

namespace tessera {
namespace detail {

/// What a tensor is to a product.
enum class Part : std::uint8_t { activations, weights, gradients };
inline constexpr std::int64_t part_count = 3;

}  // namespace detail

/// The state of delayed scaling for one product: the largest magnitudes of its activations, weights and gradients in
/// each of the latest steps.
///
/// A scale is 1 at first, and then covers the largest of those. It changes only in `finish_step`, so microbatches and
/// recomputation all see the same one. Passes under `NoGradients` leave no trace.
class AmaxHistory {
 public:
  /// Remembers `steps` steps.
  explicit AmaxHistory(Rank& rank, std::int64_t steps = 1024);

  /// The state, for checkpoints: a row for each of the three, with its range (0 at first) and then the newest step on.
  const AnyParameter& values() const { return values_; }

  /// Ends a step for all these histories, with one all-reduce. A step that was not applied is forgotten. Every rank
  /// must call it; `AdamW` does so for its parameters' own.
  static void finish_step(std::span<const std::shared_ptr<AmaxHistory>> histories, bool applied = true);

  ///@{
  /// For the library's own layers.
  float range(detail::Part part, DType codes) const;
  void observe(detail::Part part, const Array& largest);
  ///@}

 private:
  const std::vector<float>& on_host() const;
  void push(std::span<const float> largest);

  AnyParameter values_;
  Array observed_;  // This rank's, in this step.
  // Reading a device waits for it, so the state is mirrored until a checkpoint replaces it.
  mutable std::vector<float> mirror_;
  mutable std::uint64_t mirrored_version_ = 0;
};

}  // namespace tessera
