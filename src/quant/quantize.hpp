#pragma once
// From a value to codes: calibration, scales, rounding.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensor/product.hpp"
#include "tessera/quant/codes.hpp"

namespace tessera::detail {

/// Everything that decides a value's codes.
struct Encoding {
  Quantizer quantizer;  ///< `tiling` overrides its granularity. A delayed calibration has its range in `high`.
  Tiling tiling;
  bool power_of_two = false;  ///< Rounds the scales up to powers of two.
  bool marks_range = false;   ///< Also makes a `RangeMask`, for masking gradients.

  friend bool operator==(const Encoding&, const Encoding&) = default;
};

/// What differs from one use of an encoding to the next.
struct EncodingUse {
  /// Also keeps the scales in `scales_form`, so that the codes can be resharded.
  bool movable = false;
  /// Scales that multiply the value before it is quantized. They vary along its rows or its columns only.
  const Scales* multiplier = nullptr;
  std::optional<std::uint64_t> noise{};  ///< The seed for stochastic rounding, if that is wanted.
  Array counts{};                        ///< Where to add `kernels::Quantize::counts`.
};

/// The elements of a value that lay inside the calibrated range, at a bit each.
struct RangeMask {
  Array marks;
  Tiling tiling;

  /// `x`, zeroed outside the range, possibly in place. It must be sharded as the marked value was.
  Value apply(const Value& x) const;
};

struct Encoded {
  GemmOperand operand;
  std::optional<Codes> codes{};  ///< Set only for a `movable` use.
  std::optional<RangeMask> mask{};
  Array largest{};  ///< Under a static calibration, the amax that this rank knows of.
};

struct EncodingRequest {
  Encoding encoding;
  EncodingUse use;
};

/// Quantizes `x` for each request. Two requests share one read of `x` if they need no other rank's statistics.
std::vector<Encoded> encode(const Value& x, std::span<const EncodingRequest> requests);
Encoded encode(const Value& x, const Encoding& encoding, const EncodingUse& use);

/// `encode` for many `movable` values, with a request each. Their amaxes share a collective.
std::vector<Encoded> encode_each(std::span<const Value> xs, std::span<const EncodingRequest> requests);

/// `encode` for two values, with at most two requests each. A GPU makes SwiGLU's two gradients in the same pass.
std::array<std::vector<Encoded>, 2> encode_pair(const std::array<Value, 2>& xs,
                                                const std::array<std::vector<EncodingRequest>, 2>& requests);

/// The codes as a GEMM operand, with the scales that this rank's shard needs. It neither communicates nor gathers.
GemmOperand as_operand(const Codes& codes);

}  // namespace tessera::detail
