#pragma once

#include <optional>

#include "tessera/runtime/rank.hpp"

namespace tessera {

/// The shares of quantized elements that their codes could not hold.
struct CodeLosses {
  double saturated = 0;    ///< Beyond the range.
  double underflowed = 0;  ///< Not zero, but nearer to it than to any other code.
};

/// Each is absent if nothing of its kind was quantized.
struct QuantizationMetrics {
  ///@{
  /// By the part that a tensor has in a product.
  std::optional<CodeLosses> activations, weights, gradients;
  ///@}
};

/// The losses of the training passes since the last call, over all ranks. Every rank must call it.
QuantizationMetrics take_quantization_metrics(Rank& rank);

}  // namespace tessera
