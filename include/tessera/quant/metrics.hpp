#pragma once
// Quantization metrics: how often fp8 and int8 values saturate or underflow.

#include <optional>

#include "tessera/runtime/rank.hpp"

namespace tessera {

/// The shares of quantized elements that their codes could not hold.
struct RangeErrors {
  double saturated = 0;    ///< Beyond the range.
  double underflowed = 0;  ///< Nonzero, but rounded to zero.
};

/// Saturation and underflow by kind of tensor. A member is absent if nothing of its kind was quantized.
struct QuantizationMetrics {
  ///@{
  /// The shares for each role that a tensor has in a GEMM.
  std::optional<RangeErrors> activations, weights, gradients;
  ///@}
};

/// The metrics of the training passes since the last call, over all ranks. Every rank must call it.
QuantizationMetrics take_quantization_metrics(Rank& rank);

}  // namespace tessera
