#include <algorithm>
#include <cmath>
#include <limits>

#include "product/product_twin.hpp"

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

double with_element(double so_far, float x, kernels::Statistic statistic) {
  using enum kernels::Statistic;
  if (statistic == count) return so_far + 1;
  if (statistic == sum_squares) return so_far + double{x} * x;
  const float size = statistic == abs_max || std::isinf(x) ? std::abs(x) : statistic == above_zero ? x : -x;
  return std::isnan(size) || size > so_far ? size : so_far;
}

TEST_CASE("BlockStatistic finds each statistic of each block") {
  using enum kernels::Statistic;
  Dice dice(1);
  for (int round = 0; round < 400; ++round) {
    Input input(dice);
    const ScaleBlock block = dice.block();
    const auto statistic = dice.one_of({abs_max, abs_max, abs_max, above_zero, below_zero, sum_squares, count});
    const int threads = dice.one_of({1, 2, 3});
    CAPTURE(input.rows, input.columns, describe(input.storage), block.rows, block.columns, threads, statistic);
    const Dims grid = block.grid(input.rows, input.columns);
    std::vector<double> expected(element_count(grid));
    for (std::int64_t i = 0; i < input.rows; ++i) {
      for (std::int64_t j = 0; j < input.columns; ++j) {
        double& entry = expected[i / block.rows * grid[1] + j / block.columns];
        entry = with_element(entry, input.at(i, j), statistic);
      }
    }
    std::vector<Element> bounds(expected.size());
    std::ranges::transform(expected, bounds.begin(), [&](double value) {
      return Element{value, statistic == sum_squares ? 1e-4 * value : 0};  // Up to 160,000 terms in float32.
    });
    for_each_target([&] {
      const auto device = make_device(threads);
      const Array out = device->upload<float>(std::vector(expected.size(), 1e30F), grid);
      device->run(kernels::BlockStatistic{input.x.upload(*device), block, out.view(), statistic});
      require_admitted(read_values(*device, out), bounds);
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
      const auto device = make_device(threads);
      device->run(kernels::Quantize{input.x.upload(*device), codes.upload(*device)});
      require_identical(codes.read_back(*device), expected);
    });
  }
}

TEST_CASE("int8 codes round half to even about their zero point, saturate, and dequantize") {
  Dice dice(3);
  for (int round = 0; round < 100; ++round) {
    Input input(dice);
    const ScaleBlock block = dice.block();
    const Dims grid = block.grid(input.rows, input.columns);
    const bool shifted = dice.flip(), symmetric = !shifted && dice.flip();
    std::vector<float> scales(element_count(grid)), zero_points(scales.size());
    for (float& scale : scales) scale = std::ldexp(dice.one_of({1.0F, 1.3F}), -static_cast<int>(dice.between(0, 6)));
    for (float& point : zero_points) point = shifted ? static_cast<float>(dice.between(-128, 127)) : 0;
    CAPTURE(input.rows, input.columns, describe(input.storage), block.rows, block.columns, shifted, symmetric);
    std::vector<float> expected, restored;
    for (std::int64_t i = 0; i < input.rows; ++i) {
      for (std::int64_t j = 0; j < input.columns; ++j) {
        const std::int64_t cell = i / block.rows * grid[1] + j / block.columns;
        const float exact = input.at(i, j) / scales[cell] + zero_points[cell];
        const float code = std::clamp(std::nearbyint(exact), symmetric ? -127.0F : -128.0F, 127.0F);
        expected.push_back(std::isnan(exact) ? 0 : code);
        restored.push_back((expected.back() - zero_points[cell]) * scales[cell]);
      }
    }
    for_each_target([&] {
      const auto device = make_device(2);
      const Array codes = device->empty(DType::int8, {input.rows, input.columns});
      const Array out = device->empty(DType::float32, codes.shape());
      const Array factors = device->upload<float>(scales, grid), points = device->upload<float>(zero_points, grid);
      const kernels::Matrix matrix{codes.view(), factors.view(), block};
      const auto shifts = shifted ? std::optional(points.view()) : std::nullopt;
      device->run(kernels::Quantize{
          .x = input.x.upload(*device), .codes = matrix, .zero_points = shifts, .symmetric = symmetric});
      device->run(kernels::Dequantize{matrix, shifts, out.view()});
      REQUIRE((read_values(*device, codes) == expected));
      REQUIRE((read_values(*device, out) == restored));
    });
  }
}

TEST_CASE("codes, losses and stochastic rounding are the CPU's, whichever way the codes are stored") {
  Dice dice(5);
  for (int round = 0; round < 60; ++round) {
    const Dims shape{dice.between(1, 3), dice.between(1, 150), dice.between(1, 150)};
    const ScaleBlock block = dice.block();
    const DType dtype = dice.one_of({DType::e4m3, DType::e5m2, DType::int8});
    const Dims grid = block.grid(shape[1], shape[2]);
    const float scale = dice.one_of({1e-5F, 1e-2F, 1e4F});
    const bool noisy = dtype == DType::int8 && dice.flip(), turned = dice.flip();
    std::vector<float> x(element_count(shape));
    for (float& value : x) value = value_of(dice.code(DType::float32), DType::float32);
    std::vector<std::int32_t> ids(shape[0] * shape[1] + shape[2]);
    for (std::int32_t& id : ids) id = static_cast<std::int32_t>(dice.between(0, 1 << 30));
    CAPTURE(round);

    const auto quantize = [&](Device& device, bool column_major) {
      const Array values = device.upload<float>(x, shape),
                  all_ids = device.upload<std::int32_t>(ids, {std::ssize(ids)});
      const Array scales = device.full(DType::float32, {shape[0], grid[0], grid[1]}, scale),
                  counts = device.full(DType::float32, {3}, 1);
      const Array room = device.empty(dtype, column_major ? Dims{shape[0], shape[2], shape[1]} : shape);
      const detail::View codes = column_major ? room.view().transposed() : room.view();
      kernels::Quantize rounding{{values.view()}, {codes, scales.view(), block}, counts.view()};
      if (noisy)
        rounding.noise = {77, all_ids.view().slice(0, shape[2], shape[0] * shape[1]),
                          all_ids.view().slice(0, 0, shape[2])};
      device.run(rounding);
      const Array upright = device.empty(dtype, shape);
      device.run(kernels::Copy{codes, upright.view()});
      return std::pair(read_values(device, upright), read_values(device, counts));
    };
    const auto twin = quantize(*make_cpu_device(1), false);
    for_each_target([&] {
      const auto device = make_device(2);
      const auto [codes, counts] = quantize(*device, turned && device->preferences().tensor_cores);
      require_identical(codes, twin.first);
      require_identical(counts, twin.second);
    });
  }
}

TEST_CASE("marks keep just the values that lay within their block's range, ends included") {
  Dice dice(4);
  for (int round = 0; round < 100; ++round) {
    const std::int64_t rows = dice.between(1, 150), columns = dice.between(1, 300);
    const ScaleBlock block = dice.block();
    const Dims grid = block.grid(rows, columns);
    const auto whole_numbers = [&](std::int64_t count, std::int64_t least) {
      std::vector<float> values(count);
      for (float& value : values) value = static_cast<float>(dice.between(least, 4));
      return values;
    };
    const auto x = whole_numbers(rows * columns, -4);
    const auto low = whole_numbers(element_count(grid), 0), high = whole_numbers(element_count(grid), 0);
    std::vector<float> expected(x.size());
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      const std::int64_t cell = i / columns / block.rows * grid[1] + i % columns / block.columns;
      expected[i] = -low[cell] <= x[i] && x[i] <= high[cell] ? 7 : 0;
    }
    const auto device = make_device(dice.one_of({1, 3}));
    const Array values = device->upload<float>(x, {rows, columns});
    const Array lows = device->upload<float>(low, grid), highs = device->upload<float>(high, grid);
    const Array marks = device->empty(DType::int8, {rows, (columns + 7) / 8});
    const Array kept = device->full(dice.one_of({DType::float32, DType::bfloat16}), {rows, columns}, 7);
    device->run(kernels::MarkRange{values.view(), lows.view(), highs.view(), block, marks.view()});
    device->run(kernels::KeepMarked{marks.view(), kept.view()});
    require_identical(read_values(*device, kept), expected);
  }
}

TEST_CASE("scales are 1 for tiny maxima and NaN for those that are not finite") {
  const auto device = make_device(1);
  for (const auto& [codes, largest] : {std::pair{DType::e4m3, 448.0F}, std::pair{DType::e5m2, 57344.0F}}) {
    const std::vector<float> amax{3, largest * 0x1p-63F, largest * 0x1.FFFFp-64F, 0, infinity, not_a_number};
    const Array scales = device->upload<float>(amax, {6});
    device->run(kernels::ScalesFromRange{scales.view(), scales.view(), codes});
    require_identical(read_values(*device, scales), {3 / largest, 0x1p-63F, 1, 1, not_a_number, not_a_number});
  }
}

TEST_CASE("quantization refuses other types and strides") {
  const auto device = make_device(1);
  const detail::View x = device->empty(DType::float32, {4, 4}).view();
  const detail::View codes = device->empty(DType::e4m3, {4, 4}).view();
  CHECK_THROWS_WITH(device->run(kernels::Quantize{{x}, {x}}), says("codes must be e4m3, e5m2 or int8"));
  CHECK_THROWS_WITH(device->run(kernels::ScalesFromRange{x, x, DType::bfloat16}), says("not bfloat16"));
  CHECK_THROWS_WITH(device->run(kernels::Quantize{{x.transposed()}, {codes}}), says("x must be contiguous"));
  CHECK_THROWS_WITH(device->run(kernels::BlockStatistic{{codes}, {1, 1}, x}), says("but is e4m3"));
}

}  // namespace
}  // namespace tessera::test
