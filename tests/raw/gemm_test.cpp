// Products on a caller's buffers, against sums in double precision.

#include "product/product_twin.hpp"
#include "raw/caller_buffer.hpp"

namespace tessera::test {
namespace {

/// A random operand, which is half of the time the transpose of what is stored.
class CallerOperand {
 public:
  CallerOperand(Device& device, Dice& dice, Dims shape) : turned_(dice.flip()) {
    storage.dtype = dice.one_of({DType::e4m3, DType::e4m3, DType::e5m2, DType::bfloat16, DType::int8, DType::float32});
    if (turned_) std::swap(shape[shape.size() - 2], shape.back());
    values_.emplace(device, dice, storage.dtype, shape, dense_order(dice));
    if (dice.between(0, 4) == 0) return;
    storage.block = dice.block();
    scales_.emplace(device, dice, DType::float32, scales_shape(shape, *storage.block), any_order(dice));
  }

  raw::Operand operand() const {
    const raw::Operand stored =
        scales_ ? raw::Operand(values_->buffer(), scales_->buffer(), *storage.block) : values_->buffer();
    return turned_ ? stored.transposed() : stored;
  }

  /// `count` scaled values of one row, or else one column, from `first`.
  std::vector<double> line(std::int64_t matrix, bool row, std::int64_t index, std::int64_t first,
                           std::int64_t count) const {
    std::vector<double> values;
    for (std::int64_t step = first; step < first + count; ++step) {
      const std::int64_t i = row != turned_ ? index : step, j = row != turned_ ? step : index;
      const double scale = scales_ ? scales_->at({matrix, i / storage.block->rows, j / storage.block->columns}) : 1;
      values.push_back(values_->at({matrix, i, j}) * scale);
    }
    return values;
  }

  Storage storage;

 private:
  bool turned_;
  std::optional<CallerBuffer> values_, scales_;
};

/// Each element of `out` must be admitted by `twin(matrix, row, column)`.
template <class Twin>
void require_product(CallerBuffer& out, const Twin& twin) {
  const Dims& shape = out.buffer().shape;
  std::vector<Element> expected;
  std::vector<Dims> positions;
  for (std::int64_t matrix = 0; matrix < (shape.size() == 3 ? shape[0] : 1); ++matrix) {
    for (std::int64_t i = 0; i < shape[shape.size() - 2]; ++i) {
      for (std::int64_t j = 0; j < shape.back(); ++j) {
        expected.push_back(twin(matrix, i, j));
        positions.push_back({matrix, i, j});
      }
    }
  }
  REQUIRE(out.fetch());
  std::vector<float> result;
  result.reserve(positions.size());
  for (const Dims& position : positions) result.push_back(out.at(position));
  require_admitted(result, expected);
}

Element dot_of(const std::vector<double>& row, const std::vector<double>& column, const CallerOperand& a,
               const CallerOperand& b, DType dtype, double start = 0) {
  return Element::of_dot(row.data(), column.data(), std::ssize(row), dtype, allowance(a.storage, b.storage, dtype),
                         start);
}

/// Sizes for three groups, on the host or on the device, which may leave rows over.
class CallerGroups {
 public:
  CallerGroups(Device& device, Dice& dice, std::int64_t rows)
      : on_device_(device, dice, DType::int32, {3}, dice.one_of({Order::rows, Order::scattered})),
        from_host_(dice.flip()) {
    for (int group = 0; group < 3; ++group) {
      starts.push_back(starts.back() + dice.one_of<std::int64_t>({0, dice.between(0, rows - starts.back()),
                                                                  (rows - starts.back()) / (3 - group)}));
      sizes_.push_back(static_cast<std::int32_t>(starts[group + 1] - starts[group]));
    }
    on_device_.assign([this](std::int64_t group) { return sizes_[group]; });
  }

  raw::GroupSizes sizes() const { return from_host_ ? raw::GroupSizes(sizes_) : on_device_.buffer(); }

  std::vector<std::int64_t> starts{0};

 private:
  std::vector<std::int32_t> sizes_;
  CallerBuffer on_device_;
  bool from_host_;
};

std::int64_t short_side(Dice& dice) { return dice.one_of({0, 1, 3, 8, 8, 17, 24}); }
std::int64_t long_side(Dice& dice) { return dice.one_of({0, 1, 19, 128, 144, 261}); }

/// Runs `trial(device, dice)` with other choices on each way that the device has of multiplying.
template <class Trial>
void for_many_products(const Trial& trial) {
  std::uint32_t seed = 0;
  for_each_multiplier([&] {
    const auto device = make_device(2);
    for (int repeat = 0; repeat < 30; ++repeat) {
      INFO("seed " << ++seed);
      Dice dice(seed);
      trial(*device, dice);
    }
  });
}

TEST_CASE("gemm multiplies a caller's codes and scales, however they lie") {
  for_many_products([](Device& device, Dice& dice) {
    const std::int64_t m = short_side(dice), n = short_side(dice), k = long_side(dice);
    const bool stacked = dice.between(0, 3) == 0, accumulate = dice.flip();
    const auto shape = [stacked](std::int64_t rows, std::int64_t columns) {
      return stacked ? Dims{2, rows, columns} : Dims{rows, columns};
    };
    const CallerOperand a(device, dice, shape(m, k)), b(device, dice, shape(k, n));
    const DType dtype = real_type(dice);
    CallerBuffer out(device, dice, dtype, shape(m, n), dense_order(dice));
    raw::gemm(device, a.operand(), b.operand(), out.buffer(), {.accumulate = accumulate});
    require_product(out, [&](std::int64_t matrix, std::int64_t i, std::int64_t j) {
      return dot_of(a.line(matrix, true, i, 0, k), b.line(matrix, false, j, 0, k), a, b, dtype,
                    accumulate ? out.at({matrix, i, j}) : 0);
    });
  });
}

TEST_CASE("grouped_gemm multiplies each group's rows by its own matrix, and zeroes the rest") {
  for_many_products([](Device& device, Dice& dice) {
    const std::int64_t rows = 2 * short_side(dice), n = short_side(dice), k = long_side(dice);
    const CallerOperand a(device, dice, {rows, k}), b(device, dice, {3, k, n});
    const CallerGroups groups(device, dice, rows);
    const DType dtype = real_type(dice);
    CallerBuffer out(device, dice, dtype, {rows, n}, dice.one_of({Order::rows, Order::padded_rows}));
    raw::grouped_gemm(device, a.operand(), b.operand(), groups.sizes(), out.buffer());
    require_product(out, [&](std::int64_t /*matrix*/, std::int64_t i, std::int64_t j) {
      const std::int64_t group = std::ranges::upper_bound(groups.starts, i) - groups.starts.begin() - 1;
      return group == 3 ? Element{} : dot_of(a.line(0, true, i, 0, k), b.line(group, false, j, 0, k), a, b, dtype);
    });
  });
}

TEST_CASE("grouped_gemm_wgrad sums over each group's rows alone") {
  for_many_products([](Device& device, Dice& dice) {
    const std::int64_t m = short_side(dice), n = short_side(dice), rows = long_side(dice);
    const CallerOperand a(device, dice, {m, rows}), b(device, dice, {rows, n});
    const CallerGroups groups(device, dice, rows);
    const DType dtype = real_type(dice);
    CallerBuffer out(device, dice, dtype, {3, m, n}, dense_order(dice));
    raw::grouped_gemm_wgrad(device, a.operand(), b.operand(), groups.sizes(), out.buffer());
    require_product(out, [&](std::int64_t group, std::int64_t i, std::int64_t j) {
      const std::int64_t first = groups.starts[group], count = groups.starts[group + 1] - first;
      return dot_of(a.line(0, true, i, first, count), b.line(0, false, j, first, count), a, b, dtype);
    });
  });
}

TEST_CASE("Scales may leave out their extents of 1, and one may serve a stack") {
  const auto device = make_device(1);
  const Array ones = device->convert(device->full(DType::float32, {2, 2, 2}, 1), DType::e4m3);
  const Array scales = device->upload<float>(std::vector{2.0F, 3.0F}, {2}),
              out = device->empty(DType::float32, {2, 2, 2});
  const raw::Buffer codes = raw::buffer_of(*device, ones);
  const auto product = [&](const Dims& shape, const Dims& strides, ScaleBlock block) {
    const raw::Operand scaled(codes, {scales.data<float>(), DType::float32, shape, strides}, block);
    raw::gemm(*device, scaled.transposed(), codes, raw::buffer_of(*device, out));
    return device->download<float>(out);
  };
  CHECK(product({}, {}, ScaleBlock::per_tensor()) == std::vector(8, 4.0F));
  CHECK(product({2}, {}, ScaleBlock::per_tensor()) == std::vector<float>{4, 4, 4, 4, 6, 6, 6, 6});
  CHECK(product({2}, {}, {ScaleBlock::all - 1, 5}) == std::vector<float>{4, 4, 4, 4, 6, 6, 6, 6});
  CHECK(product({2, 2}, {0, 1}, ScaleBlock::per_row()) == std::vector(8, 5.0F));
  CHECK(product({2, 2}, {0, 1}, ScaleBlock::per_column()) == std::vector<float>{4, 4, 6, 6, 4, 4, 6, 6});
}

TEST_CASE("Products copy no operand, and the shape-only device counts them") {
  const auto device = make_shape_device();
  const raw::ConstBuffer a{nullptr, DType::e4m3, {64, 512}}, b{nullptr, DType::e4m3, {2, 32, 512}};
  raw::grouped_gemm(*device, a, b.transposed(), std::vector{1, 63}, {nullptr, DType::bfloat16, {64, 32}});
  CHECK(device->usage().kernels == 1);
  CHECK(device->usage().product_flops == 2.0 * 64 * 512 * 32);
  CHECK(device->usage().peak_bytes == 8);  // The two sizes.
}

}  // namespace
}  // namespace tessera::test
