#pragma once
// Quantized tensors: fp8 or int8 codes with scales. The scales' layout follows from the codes' and the granularity.

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/quant/codes.hpp"
#include "tessera/tensor/einsum.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {
namespace detail {

/// The scales keep the dimensions that they vary along. Those in `tiled` count tiles, and are not split.
constexpr Verdict scales_rule(const Layout& x, const Names& channels, const Names& tiled) {
  for (const Name& dim : channels | tiled) {
    if (!x.has(dim)) return refuse_missing(dim);
  }
  if (!x.unreduced().empty()) {
    return refuse(Fault::mismatched_unreduced, "a pending sum has no range. Reshard it to finish the sum first.");
  }
  return {x.select(tiled.empty() ? x.names() & channels : x.names()).without_axes(x.axes_of_all(tiled))};
}

/// Checks at run time what `scales_rule` checks, and that a ragged dimension is not tiled.
void require_granularity(const Form& form, const Names& channels, const Names& tiled);
/// `part`, the scales or zero points of `codes`, with its dimensions in the order of `codes.values`.
Value in_codes_order(const Codes& codes, const Value& part);
std::vector<std::uint8_t> code_bytes(const Codes& codes);
Value einsum(const Value& a, const Codes& b, const Layout& out);
Value einsum(const Codes& a, const Codes& b, const Layout& out);

}  // namespace detail

/// One scale for each position of the dimensions `Dims`.
template <Text Dims>
struct PerChannel {
  using Channels = detail::NameList<Dims>;  ///< The dimensions with a scale at each position.
  using Tiled = P<"">;                      ///< No dimension is cut into tiles.

  /// Internal: the tiling of a tensor with dimensions `dims`.
  static constexpr detail::Tiling tiling(const Names& dims) {
    return {{}, dims & Channels::layout.names(), dims - Channels::layout.names(), ScaleBlock::per_row()};
  }
};

/// One scale for all elements.
using PerTensor = PerChannel<"">;

/// One scale for each `Size` consecutive positions of `Dim`, at each position of the other dimensions. The last tile
/// may be short.
template <Text Dim, std::int64_t Size = 128>
  requires(Size > 1 && Size <= largest_tile)
struct PerTile {
  using Channels = P<"">;              ///< Empty, since all dimensions but `Dim` have a scale at each position.
  using Tiled = detail::OneName<Dim>;  ///< The dimension that is cut into tiles.

  /// Internal: the tiling of a tensor with dimensions `dims`.
  static constexpr detail::Tiling tiling(const Names& dims) {
    return {{}, dims - Tiled::layout.names(), Tiled::layout.names(), {1, Size}};
  }
};

/// One scale for each block of `Rows` by `Columns` positions of the two dimensions `Dims`, at each position of the
/// others. The last block each way may be short.
template <Text Dims, std::int64_t Rows = 128, std::int64_t Columns = Rows>
  requires(Rows > 1 && Columns > 1 && Rows <= largest_tile && Columns <= largest_tile &&
           detail::NameList<Dims>::layout.rank() == 2)
struct PerBlock {
  using Channels = P<"">;                ///< Empty, since all dimensions but `Dims` have a scale at each position.
  using Tiled = detail::NameList<Dims>;  ///< The two dimensions that are cut into blocks.

  /// Internal: the tiling of a tensor with dimensions `dims`.
  static constexpr detail::Tiling tiling(const Names& dims) {
    const Names& sides = Tiled::layout.names();
    return {dims - sides, {sides[0]}, {sides[1]}, {Rows, Columns}};
  }
};

/// Codes in the layout `Spec`, with scales `Per` tensor, channel, tile or block. It stands for
/// `(codes - zero_points) * scales`, and is a constant to `backward`.
template <class Spec, class Per>
class QuantizedTensor {
 public:
  using spec = Spec;  ///< The codes' layout as a type.
  /// Channels are split as in `Spec`. Every rank has all tiles of a tiled dimension, so a shard may end within one.
  using ScalesSpec = detail::Result<"quantize", detail::scales_rule, Spec, typename Per::Channels, typename Per::Tiled>;
  /// What `scales` and `zero_points` return.
  using Scales = ShardedTensor<float, ScalesSpec>;

  /// The codes' layout as a value.
  const Layout& layout() const { return codes_.values.layout(); }
  /// The codes' extents over all ranks.
  const Shape& shape() const { return codes_.values.shape(); }
  /// e4m3, e5m2 or int8.
  DType type() const { return codes_.values.dtype(); }
  /// This rank's codes.
  Array local() const { return codes_.values.local(); }

  /// The scales. A scale is NaN if an element that it covers was not finite.
  Scales scales() const { return Scales(detail::trusted, detail::in_codes_order(codes_, codes_.scales)); }
  /// The zero points, which only an asymmetric calibration has.
  std::optional<Scales> zero_points() const {
    if (!codes_.zero_points) return std::nullopt;
    return Scales(detail::trusted, detail::in_codes_order(codes_, *codes_.zero_points));
  }

  ///@{
  /// Internal: conversion from and to the untyped codes.
  QuantizedTensor(detail::Trusted /*key*/, detail::Codes codes) : codes_(std::move(codes)) {}
  const detail::Codes& untyped() const { return codes_; }
  ///@}

 private:
  detail::Codes codes_;
};

/// `x` as codes of `type`, as in `quantize<PerTile<"embed">>(x, DType::e4m3)`. Where the elements that share a scale
/// lie on several ranks, their statistics are reduced.
template <class Per, Real T, class Spec>
QuantizedTensor<Spec, Per> quantize(const ShardedTensor<T, Spec>& x, DType type, const Calibration& calibration = {}) {
  detail::require_granularity(x.untyped().form(), Per::Channels::layout.names(), Per::Tiled::layout.names());
  return QuantizedTensor<Spec, Per>(detail::trusted, detail::encode(x.untyped(), Per::tiling(x.layout().names()),
                                                                    {.type = type, .calibration = calibration}));
}

/// The values that `x` stands for.
template <Real T = float, class Spec, class Per>
ShardedTensor<T, Spec> dequantize(const QuantizedTensor<Spec, Per>& x) {
  return ShardedTensor<T, Spec>(detail::trusted, detail::decode(x.untyped(), dtype_of<T>));
}

/// `x` in another layout. Codes travel as bytes, and scales follow.
template <NamesLayout Target, class Spec, class Per>
auto reshard(const QuantizedTensor<Spec, Per>& x) {
  return QuantizedTensor<detail::Resharded<Target, Spec>, Per>(detail::trusted,
                                                               detail::moved(x.untyped(), Target::layout));
}

/// The bits of all codes, in row-major order. Every rank must call it, and gets them all.
template <class Spec, class Per>
std::vector<std::uint8_t> to_bytes(const QuantizedTensor<Spec, Per>& x) {
  return detail::code_bytes(x.untyped());
}

/// `einsum` with a quantized `b`, whose codes the kernel reads directly. Only `a` gets a gradient.
template <Text Out, Real T, class A, class B, class Per>
auto einsum(const ShardedTensor<T, A>& a, const QuantizedTensor<B, Per>& b) {
  const Layout out = detail::infer_einsum(a.layout(), b.layout(), detail::argument<detail::NameList<Out>>);
  return ShardedTensor<T, detail::Inferred<Out, A, B>>(detail::trusted, detail::einsum(a.untyped(), b.untyped(), out));
}

/// `einsum` of codes, summed in float32.
template <Text Out, class A, class PerA, class B, class PerB>
auto einsum(const QuantizedTensor<A, PerA>& a, const QuantizedTensor<B, PerB>& b) {
  const Layout out = detail::infer_einsum(a.layout(), b.layout(), detail::argument<detail::NameList<Out>>);
  return ShardedTensor<float, detail::Inferred<Out, A, B>>(detail::trusted,
                                                           detail::einsum(a.untyped(), b.untyped(), out));
}

}  // namespace tessera
