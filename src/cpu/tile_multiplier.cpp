#include "cpu/tile_multiplier.hpp"

#include <algorithm>
#include <array>

#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// With fewer rows or less depth, packing costs more than the units save.
constexpr std::int64_t least_rounded_extent = 16;
/// What is packed at a time stays in the first-level cache.
constexpr std::int64_t rounded_rows = 96, rounded_depth = 128;

product::Operand float_lines(const float* data, std::int64_t line_stride, std::int64_t depth_stride) {
  constexpr std::int64_t size = sizeof(float);
  return {.data = reinterpret_cast<std::byte*>(const_cast<float*>(data)),
          .row_bytes = line_stride * size,
          .column_bytes = depth_stride * size};
}

void multiply_rounded(const PairKernels& kernels, const TileProduct& product, product::Range rows,
                      product::Range depth) {
  alignas(64) std::array<Bfloat16Pair, rounded_rows * rounded_depth / 2> strips;
  alignas(64) std::array<Bfloat16Pair, panel_columns * rounded_depth / 2> panel;
  const PackedPairs a{strips.data(), padded_pairs(depth.count)};
  const PairRun run{0, ceil_div(depth.count, 2), &product.gain};
  kernels.pack_rows(float_lines(product.a, product.a_row_stride, product.a_depth_stride), {rows, depth}, a);
  for (std::int64_t j = 0; j < product.columns; j += panel_columns) {
    const product::Range columns = product::Range{0, product.columns}.piece(j, panel_columns);
    const PackedPairs b{panel.data(), round_up(columns.count, pairs_per_vector)};
    kernels.pack_panel(float_lines(product.b, 1, product.b_stride), {columns, depth}, b);
    float* c = product.c + rows.first * product.c_stride + j;
    kernels.multiply({.rows = rows.count,
                      .columns = columns.count,
                      .a = a,
                      .b = b,
                      .runs = {&run, 1},
                      .before = product.accumulate || depth.first > 0 ? c : nullptr,
                      .before_stride = product.c_stride,
                      .out = reinterpret_cast<std::byte*>(c),
                      .out_row_bytes = product.c_stride * size_of(DType::float32)},
                     nullptr);
  }
}

}  // namespace

TileMultiplier::TileMultiplier(const Context& context, std::initializer_list<const View*> operands)
    : math_(tile_math()), kernels_(context.units.dot_products()) {
  if (std::ranges::any_of(operands, [](const View* view) { return view->dtype != DType::bfloat16; }))
    kernels_ = nullptr;
}

void TileMultiplier::operator()(const TileProduct& product) const {
  if (kernels_ == nullptr || std::min(product.rows, product.depth) < least_rounded_extent)
    return math_.multiply(product);
  if (product.row_factors != nullptr) {
    const RowMath& math = row_math();
    for (std::int64_t i = 0; i < product.rows; ++i) {
      float* row = product.c + i * product.c_stride;
      const float factor = product.row_factors[i * product.factor_stride];
      if (factor != 1) math.affine(row, factor, 0, row, product.columns);
    }
  }
  const product::Range rows{0, product.rows}, depth{0, product.depth};
  for (std::int64_t i = 0; i < rows.count; i += rounded_rows) {
    for (std::int64_t k = 0; k < depth.count; k += rounded_depth)
      multiply_rounded(*kernels_, product, rows.piece(i, rounded_rows), depth.piece(k, rounded_depth));
  }
}

}  // namespace tessera::detail::cpu
