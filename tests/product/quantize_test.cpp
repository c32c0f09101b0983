#include <algorithm>
#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/narrow_types.hpp"

namespace tessera::test {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// A random contiguous matrix, with or without multipliers, which may hold a NaN or an infinity.
struct Input {
  explicit Input(Dice& dice)
      : rows(dice.one_of<std::int64_t>({0, 1, dice.between(2, 20), dice.between(2, 20), dice.between(100, 400)})),
        columns(dice.one_of<std::int64_t>({dice.between(0, 3), dice.between(4, 400), rows < 30 ? 4200 : 256})),
        storage{dice.one_of({DType::float32, DType::bfloat16}), false,
                dice.flip() ? std::optional(dice.block()) : std::nullopt},
        x(dice, storage, rows, columns) {
    if (x.codes.empty() || dice.flip()) return;
    const std::uint32_t special = dice.one_of({0xFFC00000U, 0xFF800000U});
    x.codes[dice.between(0, rows * columns - 1)] = storage.dtype == DType::float32 ? special : special >> 16;
  }

  float at(std::int64_t row, std::int64_t column) const { return x.value(row, column) * x.scale(row, column); }

  std::int64_t rows, columns;
  Storage storage;
  HostMatrix x;
};

TEST_CASE("BlockStatistic finds the largest magnitude in each block") {
  Dice dice(1);
  for (int round = 0; round < 250; ++round) {
    Input input(dice);
    const ScaleBlock block = dice.block();
    const int threads = dice.one_of({1, 2, 3});
    CAPTURE(input.rows, input.columns, describe(input.storage), block.rows, block.columns, threads);
    const Dims grid = block.grid(input.rows, input.columns);
    std::vector<float> expected(element_count(grid));
    for (std::int64_t i = 0; i < input.rows; ++i) {
      for (std::int64_t j = 0; j < input.columns; ++j) {
        float& largest = expected[i / block.rows * grid[1] + j / block.columns];
        const float magnitude = std::abs(input.at(i, j));
        if (std::isnan(magnitude) || magnitude > largest) largest = magnitude;
      }
    }
    for_each_target([&] {
      const auto device = make_cpu_device(threads);
      const Array out = device->upload<float>(std::vector(expected.size(), 1e30F), grid);
      device->run(kernels::BlockStatistic{input.x.upload(*device), block, out.view()});
      require_identical(read_values(*device, out), expected);
    });
  }
}

TEST_CASE("Quantize gives the nearest code to each quotient") {
  Dice dice(2);
  for (int round = 0; round < 200; ++round) {
    Input input(dice);
    Storage storage{dice.one_of({DType::e4m3, DType::e5m2})};
    if (dice.between(0, 5) > 0) storage.block = dice.block();
    HostMatrix codes(dice, storage, input.rows, input.columns);
    const float range = dice.one_of({1e-4F, 1e-2F, 1.0F, 1e4F});  // From saturation to subnormal codes.
    for (float& scale : codes.scales) scale *= range;
    const int threads = dice.one_of({1, 2, 3});
    CAPTURE(input.rows, input.columns, describe(input.storage), describe(storage), threads);
    std::vector<float> expected;
    for (std::int64_t i = 0; i < input.rows; ++i) {
      for (std::int64_t j = 0; j < input.columns; ++j) {
        expected.push_back(value_of(nearest_code(input.at(i, j) / codes.scale(i, j), storage.dtype), storage.dtype));
      }
    }
    for_each_target([&] {
      const auto device = make_cpu_device(threads);
      device->run(kernels::Quantize{input.x.upload(*device), codes.upload(*device)});
      require_identical(codes.read_back(*device), expected);
    });
  }
}

TEST_CASE("scales are 1 for tiny maxima and NaN for those that are not finite") {
  const auto device = make_cpu_device(1);
  for (const auto& [codes, largest] : {std::pair{DType::e4m3, 448.0F}, std::pair{DType::e5m2, 57344.0F}}) {
    const std::vector<float> amax{3, largest * 0x1p-63F, largest * 0x1.FFFFp-64F, 0, infinity, not_a_number};
    const Array scales = device->upload<float>(amax, {6});
    device->run(kernels::ScalesFromRange{scales.view(), scales.view(), codes});
    require_identical(read_values(*device, scales), {3 / largest, 0x1p-63F, 1, 1, not_a_number, not_a_number});
  }
}

TEST_CASE("quantization refuses other types and strides") {
  const auto device = make_cpu_device(1);
  const detail::View x = device->empty(DType::float32, {4, 4}).view();
  const detail::View codes = device->empty(DType::e4m3, {4, 4}).view();
  CHECK_THROWS_WITH(device->run(kernels::Quantize{{x}, {x}}), says("codes must be e4m3, e5m2 or int8"));
  CHECK_THROWS_WITH(device->run(kernels::ScalesFromRange{x, x, DType::bfloat16}), says("not bfloat16"));
  CHECK_THROWS_WITH(device->run(kernels::Quantize{{x.transposed()}, {codes}}), says("x must be contiguous"));
  CHECK_THROWS_WITH(device->run(kernels::BlockStatistic{{codes}, {1, 1}, x}), says("but is e4m3"));
}

}  // namespace
}  // namespace tessera::test
