#pragma once
// The tensors that hold the scales of FP8 weights: their names, shapes and types.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/fp8_config.hpp"
#include "formats/weights/catalog.hpp"

namespace tessera::detail {

/// The scales of one weight, which is a stack of matrices of `height` by `width`.
struct ScaleTensor {
  std::string name;
  std::string type;  ///< As safetensors spells it.
  Dims shape;
  ScaleBlock block;
  std::int64_t height = 0, width = 0;

  Dims grid() const { return block.grid(height, width); }
  /// The row of scales, counted through all the matrices, that belongs to a row of the weight.
  std::int64_t grid_row(std::int64_t row) const { return row / height * grid()[0] + row % height / block.rows; }
  /// The first row after `row` that has another row of scales.
  std::int64_t block_end(std::int64_t row) const;
};

/// The scales of the FP8 tensor `weight` of this shape. Throws `InputError` if they are missing or do not fit.
ScaleTensor find_scales(const TensorCatalog& catalog, const CatalogEntry& weight, const Dims& shape,
                        const std::optional<Fp8Config>& config);

/// Scales for a weight that has none yet, of the same kind as `model`. Only the end of its name matters.
ScaleTensor scales_like(const ScaleTensor& model, const std::string& weight, const Dims& shape);

/// The weight whose scales a tensor of this name holds, if it is such a name.
std::optional<std::string> weight_scaled_by(const std::string& name);
/// Whether it is the name of a scale for activations or a cache, which weight-only FP8 has no use for.
bool is_activation_scale(const std::string& name);

std::vector<float> decode_scales(std::span<const std::byte> bytes, const std::string& type);
/// A scale that the type does not hold becomes the next larger one, so that no code saturates.
std::vector<std::byte> encode_scales(std::span<const float> scales, const std::string& type);

}  // namespace tessera::detail
