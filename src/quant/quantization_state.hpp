#pragma once
// The state that a rank's quantized GEMMs share: cached codes, metrics, and the seed of stochastic rounding.

#include <cstdint>
#include <memory>
#include <vector>

#include "quant/quantize.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera::detail {

struct QuantizationState {
  /// A cache entry for a value's codes, valid for as long as something else keeps them alive.
  struct Known {
    std::weak_ptr<const void> source;
    Layout layout;
    Encoding encoding;
    std::weak_ptr<const Encoded> encoded;
  };

  static QuantizationState& of(Rank& rank);

  std::vector<Known> known;
  std::vector<std::shared_ptr<const Encoded>> latest;  ///< Kept for the next GEMM, which often has the same input.
  std::weak_ptr<const void> latest_source;
  Array counts;  ///< [part, 3]: saturated, underflowed and all elements since the metrics were last taken.
  std::optional<Readback> summed_counts;  ///< From `start_quantization_metrics`, until they are taken.
  std::uint64_t rounding_step = 0;
  std::uint64_t passes_before_step = 0;
};

/// The codes of `x` in `layout`, for each encoding. They are cached, so GEMMs with one input save only one copy.
std::vector<std::shared_ptr<const Encoded>> encode_once(const Value& x, const Layout& layout,
                                                        std::span<const Encoding> encodings, Part part);

/// `encoding` with the range that `history` has now, if its calibration is delayed.
Encoding with_range(Encoding encoding, const AmaxHistory* history, Part part);

/// The counters to which `kernels::Quantize` adds its saturated and underflowed elements.
Array range_error_counts(Rank& rank, Part part);

/// Seeds stochastic rounding from `step` and the backward passes since, so that a resumed run draws the same noise.
void start_rounding_step(Rank& rank, std::int64_t step);
std::uint64_t rounding_seed(Rank& rank);

/// Starts the sum that `take_quantization_metrics` will give, so that the next read brings it along.
void start_quantization_metrics(Rank& rank);

}  // namespace tessera::detail
