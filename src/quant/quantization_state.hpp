#pragma once
// What a rank's quantized products share.

#include <cstdint>
#include <memory>
#include <vector>

#include "quant/quantize.hpp"
#include "tessera/quant/amax_history.hpp"

namespace tessera::detail {

struct QuantizationState {
  /// The codes of a value, for as long as something keeps them.
  struct Known {
    std::weak_ptr<const void> source;
    Layout layout;
    Encoding encoding;
    std::weak_ptr<const Encoded> encoded;
  };

  static QuantizationState& of(Rank& rank);

  std::vector<Known> known;
  std::vector<std::shared_ptr<const Encoded>> latest;  ///< Kept for the next product, which often has the same input.
  std::weak_ptr<const void> latest_source;
  Array counts;  ///< [part, 3], since the metrics were last taken.
  std::uint64_t rounding_step = 0;
  std::uint64_t passes_before_step = 0;
};

/// The codes of `x` in `layout`, for each encoding. Products with one input get the same ones, and so save them once.
std::vector<std::shared_ptr<const Encoded>> encode_once(const Value& x, const Layout& layout,
                                                        std::span<const Encoding> encodings, Part part);

/// `encoding` with the range that `history` has now, if its calibration is delayed.
Encoding with_range(Encoding encoding, const AmaxHistory* history, Part part);

/// Where `kernels::Quantize` is to add its counts.
Array loss_counts(Rank& rank, Part part);

/// From now on the noise of stochastic rounding depends on `step` and on the backward passes since, so a run that is
/// resumed draws what it would have drawn.
void start_rounding_step(Rank& rank, std::int64_t step);
std::uint64_t rounding_seed(Rank& rank);

}  // namespace tessera::detail
