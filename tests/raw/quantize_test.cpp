// Codes and scales in a caller's buffers, against a search for the nearest code.

#include <cmath>
#include <map>

#include "raw/caller_buffer.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

/// Values, with room for their codes and scales, each in an order of its own.
struct QuantizeTrial {
  Dims shape;
  ScaleBlock block;
  DType type;
  CallerBuffer x, codes, scales;

  QuantizeTrial(Device& device, Dice& dice)
      : shape(random_shape(dice)),
        block(dice.block()),
        type(dice.one_of({DType::e4m3, DType::e5m2})),
        x(device, dice, real_type(dice), shape, any_order(dice)),
        codes(device, dice, type, shape, any_order(dice)),
        scales(device, dice, DType::float32, scales_shape(shape, block), any_order(dice)) {}

  static Dims random_shape(Dice& dice) {
    Dims extents{dice.one_of({0, 1, 5, 16, 131}), dice.one_of({0, 1, 7, 64, 133})};
    if (dice.flip()) extents.insert(0, 2);
    return extents;
  }

  /// Calls `visit` with each element's position, and that of its scale.
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    for (std::int64_t matrix = 0; matrix < (shape.size() == 3 ? shape[0] : 1); ++matrix) {
      for (std::int64_t i = 0; i < shape[shape.size() - 2]; ++i) {
        for (std::int64_t j = 0; j < shape.back(); ++j)
          visit(Dims{matrix, i, j}, Dims{matrix, i / block.rows, j / block.columns});
      }
    }
  }

  void require_nearest_codes() {
    REQUIRE(codes.fetch());
    std::int64_t wrong = 0;
    for_each_element([&](const Dims& at, const Dims& scale) {
      wrong += codes.bits(at) != nearest_code(x.at(at) / scales.at(scale), type) ? 1 : 0;
    });
    REQUIRE(wrong == 0);
  }
};

template <class Body>
void for_many_quantizations(const Body& body) {
  const auto device = make_device(2);
  for (std::uint32_t seed = 0; seed < 80; ++seed) {
    INFO("seed " << seed);
    Dice dice(seed);
    QuantizeTrial trial(*device, dice);
    body(*device, dice, trial);
  }
}

TEST_CASE("quantize writes each block's scale and the nearest codes, however the buffers lie") {
  for_many_quantizations([](Device& device, Dice& dice, QuantizeTrial& trial) {
    const bool power_of_two = dice.flip();
    raw::quantize(device, trial.x.buffer(), trial.codes.buffer(), trial.scales.buffer(), trial.block, {power_of_two});
    REQUIRE(trial.scales.fetch());
    std::map<std::array<std::int64_t, 3>, float> largest;
    trial.for_each_element([&](const Dims& at, const Dims& scale) {
      float& so_far = largest[{scale[0], scale[1], scale[2]}];
      so_far = std::max(so_far, std::abs(trial.x.at(at)));
    });
    std::vector<float> found, expected;
    for (const auto& [at, magnitude] : largest) {
      const float exact = magnitude / code_bound(trial.type);
      expected.push_back(power_of_two ? static_cast<float>(std::exp2(std::ceil(std::log2(double{exact})))) : exact);
      found.push_back(trial.scales.at({at[0], at[1], at[2]}));
    }
    require_identical(found, expected);
    if (largest.empty() && element_count(trial.scales.buffer().shape) > 0) REQUIRE(trial.scales.at({}) == 1);
    trial.require_nearest_codes();
  });
}

TEST_CASE("quantize_with_scales keeps the caller's scales, and saturates") {
  for_many_quantizations([](Device& device, Dice& dice, QuantizeTrial& trial) {
    trial.scales.assign([&](std::int64_t) { return std::bit_cast<std::uint32_t>(dice.one_of({1e-4F, 0.02F, 3.0F})); });
    raw::quantize_with_scales(device, trial.x.buffer(), trial.codes.buffer(), trial.scales.buffer(), trial.block);
    trial.require_nearest_codes();
  });
}

TEST_CASE("dequantize multiplies each code by its scale") {
  for_many_quantizations([](Device& device, Dice& /*dice*/, QuantizeTrial& trial) {
    raw::dequantize(device, {trial.codes.buffer(), trial.scales.buffer(), trial.block}, trial.x.buffer());
    REQUIRE(trial.x.fetch());
    std::vector<float> found, expected;
    trial.for_each_element([&](const Dims& at, const Dims& scale) {
      const float value = trial.codes.at(at) * trial.scales.at(scale);
      expected.push_back(trial.x.buffer().dtype == DType::float32 ? value : static_cast<float>(bfloat16(value)));
      found.push_back(trial.x.at(at));
    });
    require_identical(found, expected);
  });
}

}  // namespace
}  // namespace tessera::test
