#pragma once
// The untyped tensor beneath `QuantizedTensor`, and beneath a parameter that is kept as codes.

#include <optional>

#include "tessera/quant/recipe.hpp"
#include "tessera/tensor/tiling.hpp"
#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// A quantized tensor, whose value is `(values - zero_points) * scales`.
struct Codes {
  Value values;
  Value scales;  ///< float32, in `scales_form`.
  Tiling tiling;
  std::optional<Value> zero_points{};  ///< Shaped as the scales.
};

/// The form of the scales for codes of this form, with its dimensions in the order batch, rows, columns.
///
/// A side with a block of 1, and the batch unless it shares its scales, keeps its dimensions as they are split. A side
/// with `ScaleBlock::all` has none. A tiled side is one dimension, named as its last, which every rank holds whole: so
/// a shard may end anywhere in a tile.
Form scales_form(const Form& codes, const Tiling& tiling);

/// Quantizes `x`. Statistics are reduced over the ranks that share a scale. `tiling` overrides the granularity.
Codes encode(const Value& x, const Tiling& tiling, const Quantizer& quantizer);

/// Dequantizes `codes`, without communicating.
Value decode(const Codes& codes, DType dtype);

/// Reshards the codes, with their scales.
Codes moved(const Codes& codes, const Layout& to);

}  // namespace tessera::detail
