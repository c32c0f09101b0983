#pragma once
// Recipes for fp8 and int8 training: how a layer's forward, input-gradient and weight-gradient GEMMs are quantized.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/quant/calibration.hpp"

namespace tessera {

class AmaxHistory;

/// The longest side of a tile or a block. With a longer one, counting the tiles could overflow.
inline constexpr std::int64_t largest_tile = std::int64_t{1} << 30;

/// Which elements of a GEMM's operand share a scale.
enum class Granularity : std::uint8_t {
  tensor,   ///< All elements.
  channel,  ///< The elements that are summed into one result: a row or a column.
  tile,     ///< `Recipe::tile` consecutive elements of a channel.
  block,    ///< A square with side `Recipe::tile`.
};

/// How activations, weights or gradients become codes.
struct Quantizer {
  DType type = DType::float32;                     ///< e4m3, e5m2 or int8. float32 leaves them as they are.
  Granularity granularity = Granularity::channel;  ///< Which elements share a scale.
  Calibration calibration{};                       ///< How a scale is found from those elements.
  bool symmetric = false;                          ///< int8 codes stop at -127.

  /// False if it leaves the values as they are.
  constexpr bool quantizes() const { return type != DType::float32; }
  /// `granularity`, except that a static calibration has one scale for the whole tensor.
  constexpr Granularity effective_granularity() const {
    return calibration.is_static() ? Granularity::tensor : granularity;
  }

  friend constexpr bool operator==(const Quantizer&, const Quantizer&) = default;
};

/// What is saved for the backward GEMMs to multiply the gradient by.
enum class Residuals : std::uint8_t {
  /// The forward codes, whose scales are folded into the gradient before it is quantized. If the operand is tiled or
  /// the gradient is not quantized, that is impossible, and `original` is used.
  codes,
  /// The operand quantized along the dimension that the backward GEMM sums over. The forward pass makes those codes.
  requantized,
  /// The unquantized operand.
  original,
};

/// The kind of GEMM that a weight is an operand of.
enum class Operation : std::uint8_t {
  dot,     ///< `einsum`, as in a linear layer.
  router,  ///< The `einsum` that scores experts.
  gmm,     ///< The experts' grouped GEMM.
  none,    ///< No GEMM, so no recipe applies.
};

/// The enumerator's name.
std::string_view to_string(Operation operation);
/// The enumerator's name.
std::string_view to_string(Granularity granularity);
/// The enumerator's name.
std::string_view to_string(Residuals residuals);

/// How a layer's GEMMs are quantized; by default, not at all. Start from a named recipe, and change what you like.
struct Recipe {
  std::string name = "none";  ///< For reports.
  ///@{
  /// How the layer's input, its weight and its output's gradient become codes.
  Quantizer activations{}, weights{}, gradients{};
  ///@}
  std::int64_t tile = 128;                 ///< The length of a tile, and the side of a block.
  Residuals residuals = Residuals::codes;  ///< What is saved for the backward GEMMs.
  bool routers = true;                     ///< Whether a model's MoE routers are quantized too.
  bool gradient_mask = true;               ///< An element that its calibration clips gets no gradient.
  bool stochastic_rounding = false;        ///< Applies to int8 gradients only.
  /// For `delayed` scaling: an amax history to use instead of the weight's own. You must call its `finish_step`.
  std::shared_ptr<AmaxHistory> history{};

  /// MaxText's: e4m3 operands and e5m2 gradients with a scale per channel. The backward pass uses the forward codes.
  static Recipe fp8_full();
  /// DeepSeek-V3's: e4m3 throughout, with 1x128 tiles, and 128x128 blocks for weights. Routers are left out.
  static Recipe fp8_block();
  /// The types of `fp8_full`, with a scale per tensor from the largest magnitudes of earlier steps.
  static Recipe fp8_delayed();
  /// e4m3 weights in 128x128 blocks, as FP8 checkpoints hold them, and nothing else. Routers are left out.
  static Recipe fp8_weight_only();
  /// Qwix's: `fp8_full` with int8 for all three.
  static Recipe int8();
  /// AQT's: symmetric int8 per channel, requantized for each product, with gradients rounded stochastically.
  static Recipe aqt_int8();

  /// The recipe with this name. Throws `InputError` if there is none.
  static Recipe named(std::string_view name);
  /// Every name that `named` knows.
  static std::vector<std::string> names();

  /// Whether activations, weights or gradients are quantized.
  bool quantizes() const { return activations.quantizes() || weights.quantizes() || gradients.quantizes(); }
  /// Whether it has a `delayed` calibration.
  bool needs_history() const;
  /// Whether a model that is given this recipe uses it for that kind of GEMM.
  bool covers(Operation operation) const {
    return operation != Operation::none && (routers || operation != Operation::router);
  }
  /// Whether the backward pass reuses the forward codes of an operand with this quantizer.
  bool reuses_codes(const Quantizer& operand) const;
  /// Throws `InputError`, with the reason, if the recipe is impossible.
  void check() const;

  /// Equal if every member is, the name too.
  friend bool operator==(const Recipe&, const Recipe&) = default;
};

/// The operand formats of the recipe's three GEMMs, such as "forward e4m3/channel x e4m3/channel, ...".
std::string describe(const Recipe& recipe);

}  // namespace tessera
