#include "formats/weights/scales.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "formats/weights/tensor_map.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

/// The names of scale tensors. Both hold multipliers, despite the first one's name.
constexpr std::string_view scale_suffixes[] = {"_scale_inv", "_scale"};

struct ScaleType {
  std::string_view name;
  std::size_t bytes;
  std::uint32_t first_not_finite;  ///< Below it, values rise with their bits.
  float (*value)(std::uint32_t bits);
};

float from_float32_bits(std::uint32_t bits) { return std::bit_cast<float>(bits); }
float from_bfloat16_bits(std::uint32_t bits) { return std::bit_cast<float>(bits << 16); }

float from_float16_bits(std::uint32_t bits) {
  const int exponent = static_cast<int>(bits >> 10 & 31U);
  if (exponent == 31) return std::numeric_limits<float>::quiet_NaN();
  const auto mantissa = static_cast<float>((bits & 1023U) | (exponent > 0 ? 1024U : 0U));
  return std::ldexp(bits >> 15 != 0 ? -mantissa : mantissa, std::max(exponent, 1) - 25);
}

float from_exponent_byte(std::uint32_t bits) {
  return bits == 255 ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, static_cast<int>(bits) - 127);
}

constexpr ScaleType scale_types[] = {{"F32", 4, 0x7F800000, from_float32_bits},
                                     {"BF16", 2, 0x7F80, from_bfloat16_bits},
                                     {"F16", 2, 0x7C00, from_float16_bits},
                                     {"F8_E8M0", 1, 0xFF, from_exponent_byte},
                                     {"U8", 1, 0xFF, from_exponent_byte}};

const ScaleType* find_scale_type(std::string_view name) {
  const ScaleType* type = std::ranges::find(scale_types, name, &ScaleType::name);
  return type == std::end(scale_types) ? nullptr : type;
}

std::uint32_t bits_of_at_least(float scale, const ScaleType& type) {
  if (type.bytes == sizeof(float)) return std::bit_cast<std::uint32_t>(scale);
  std::uint32_t low = 0, high = type.first_not_finite;
  while (low < high) {
    const std::uint32_t middle = (low + high) / 2;
    if (type.value(middle) >= scale) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

/// The weight's shape, with `last` in place of its rows and columns.
Dims with_matrix_as(Dims shape, const Dims& last) {
  shape.erase(shape.size() - 1);
  shape.erase(shape.size() - 1);
  for (const std::int64_t extent : last) shape.push_back(extent);
  return shape;
}

const CatalogEntry& scale_entry(const TensorCatalog& catalog, const CatalogEntry& weight) {
  for (const std::string_view suffix : scale_suffixes) {
    if (const CatalogEntry* entry = catalog.find(weight.name + std::string(suffix))) return *entry;
  }
  refuse(weight.file.path(), "the tensor '{0}' is FP8, but there is neither '{0}_scale_inv' nor '{0}_scale'",
         weight.name);
}

}  // namespace

std::int64_t ScaleTensor::block_end(std::int64_t row) const {
  const std::int64_t within = row % height;
  return row + std::min(height - within, block.rows - within % block.rows);
}

ScaleTensor find_scales(const TensorCatalog& catalog, const CatalogEntry& weight, const Dims& shape,
                        const std::optional<Fp8Config>& config) {
  if (shape.size() < 2) refuse(weight.file.path(), "the tensor '{}' is FP8, which only matrices may be", weight.name);
  const CatalogEntry& entry = scale_entry(catalog, weight);
  if (find_scale_type(entry.type()) == nullptr) {
    refuse(entry.file.path(), "the scales '{}' are {}, and scales are read from F32, BF16, F16, F8_E8M0 or U8",
           entry.name, entry.type());
  }
  const std::int64_t height = shape[shape.size() - 2], width = shape.back();
  const auto is = [&](const Dims& last) { return entry.shape == with_matrix_as(shape, last); };
  const auto in_blocks = [&](const ScaleBlock& block, std::int64_t rows) {
    return ScaleTensor{entry.name, entry.type(), entry.shape, block, rows, width};
  };
  // Partial blocks make it impossible to tell a block's size from the shapes, so only the config may give it.
  const std::optional<ScaleBlock> block = config ? config->block : std::nullopt;
  if (block && is(block->grid(height, width))) return in_blocks(*block, height);
  if (is({height, 1}) || is({height})) return in_blocks(ScaleBlock::per_row(), height);
  if (is({}) || is({1}) || (!block && is({1, 1}))) return in_blocks(ScaleBlock::per_tensor(), height);
  if (entry.shape.empty() || entry.shape == Dims{1}) {
    return in_blocks(ScaleBlock::per_tensor(), element_count(shape) / width);
  }
  refuse(entry.file.path(), "the scales '{}' have the shape {}, and a weight of {} {}", entry.name,
         to_string(entry.shape), to_string(shape),
         block ? fmt::format("in blocks of {} by {} calls for {}", block->rows, block->columns,
                             to_string(with_matrix_as(shape, block->grid(height, width))))
               : "has one for each row or one in all, unless the config has a quantization_config.weight_block_size");
}

ScaleTensor scales_like(const ScaleTensor& model, const std::string& weight, const Dims& shape) {
  const std::int64_t height = shape[shape.size() - 2], width = shape.back();
  const std::string_view suffix = scale_suffixes[model.name.ends_with(scale_suffixes[0]) ? 0 : 1];
  const Dims grid = model.block == ScaleBlock::per_tensor() ? Dims{} : model.block.grid(height, width);
  return {weight + std::string(suffix), model.type, with_matrix_as(shape, grid), model.block, height, width};
}

std::optional<std::string> weight_scaled_by(const std::string& name) {
  for (const std::string_view suffix : scale_suffixes) {
    if (!name.ends_with(suffix)) continue;
    std::string weight = name.substr(0, name.size() - suffix.size());
    if (suffix == scale_suffixes[0] || ends_in(weight, "weight") || weight.ends_with("_proj")) return weight;
  }
  return std::nullopt;
}

bool is_activation_scale(const std::string& name) {
  constexpr std::string_view ends[] = {"input_scale", "input_scale_ub", "activation_scale", ".q_scale",
                                       ".k_scale",    ".v_scale",       ".kv_scale"};
  return std::ranges::any_of(ends, [&](std::string_view end) { return name.ends_with(end); });
}

std::vector<float> decode_scales(std::span<const std::byte> bytes, const std::string& type_name) {
  const ScaleType& type = *find_scale_type(type_name);
  std::vector<float> scales(bytes.size() / type.bytes);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * type.bytes], type.bytes);
    scales[i] = type.value(bits);
  }
  return scales;
}

std::vector<std::byte> encode_scales(std::span<const float> scales, const std::string& type_name) {
  const ScaleType& type = *find_scale_type(type_name);
  std::vector<std::byte> bytes(scales.size() * type.bytes);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const std::uint32_t bits = bits_of_at_least(scales[i], type);
    std::memcpy(&bytes[i * type.bytes], &bits, type.bytes);
  }
  return bytes;
}

}  // namespace tessera::detail
