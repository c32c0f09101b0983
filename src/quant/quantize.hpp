#pragma once
// From a value to codes: calibration, scales, rounding.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "tensor/product.hpp"
#include "tessera/quant/codes.hpp"

namespace tessera::detail {

/// All that decides a value's codes.
struct Encoding {
  Quantizer quantizer;  ///< `tiling` stands in for its granularity. A delayed calibration has its range in `high`.
  Tiling tiling;
  bool power_of_two = false;  ///< Of the scales.
  bool marks_range = false;   ///< Also finds the elements that lie inside the range.

  friend bool operator==(const Encoding&, const Encoding&) = default;
};

/// What differs from one use of an encoding to the next.
struct EncodingUse {
  /// Keeps the scales of `scales_form` too, which can follow the codes to another layout.
  bool movable = false;
  /// Multiplies the value first. It is constant along all dimensions but those of one side.
  const Scales* multiplier = nullptr;
  std::optional<std::uint64_t> noise{};  ///< The seed, to round stochastically.
  Array counts{};                        ///< As `kernels::Quantize` takes them.
};

/// The elements of a value that lay inside the calibrated range, at a bit each.
struct RangeMask {
  Array marks;
  Tiling tiling;

  /// `x` with zeros elsewhere. It may be changed in place, and its shards must lie as the marked value's did.
  Value apply(const Value& x) const;
};

struct Encoded {
  Factor factor;
  std::optional<Codes> codes{};  ///< If it is to be movable.
  std::optional<RangeMask> mask{};
  Array largest{};  ///< Under a static calibration, the largest magnitude that this rank knows of.
};

struct EncodingRequest {
  Encoding encoding;
  EncodingUse use;
};

/// Where a rank needs no other's statistics, two requests take one read of `x`.
std::vector<Encoded> encode(const Value& x, std::span<const EncodingRequest> requests);
Encoded encode(const Value& x, const Encoding& encoding, const EncodingUse& use);

/// The codes with the scales that this rank's part of them needs. It does not communicate, or fetch lazy codes.
Factor as_factor(const Codes& codes);

}  // namespace tessera::detail
