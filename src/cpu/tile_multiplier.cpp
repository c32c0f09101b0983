#include "cpu/tile_multiplier.hpp"

#include <algorithm>
#include <array>

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/gemm/pairs.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// With fewer rows or less depth, packing costs more than the units save.
constexpr std::int64_t least_rounded_extent = 16;
/// What is packed at a time stays in the first-level cache.
constexpr std::int64_t rounded_rows = 96, rounded_depth = 128;

bool pays_to_round(const TileProduct& product, const Bfloat16Units& units) {
  return std::min(product.rows, product.depth) >= least_rounded_extent &&
         (!units.library || product.rows * product.depth * product.columns >= units.least_library_work);
}

gemm::Operand float_lines(const float* data, std::int64_t line_stride, std::int64_t depth_stride) {
  constexpr std::int64_t size = sizeof(float);
  return {.data = reinterpret_cast<std::byte*>(const_cast<float*>(data)),
          .row_bytes = line_stride * size,
          .column_bytes = depth_stride * size};
}

/// The part of `product` that one run of k adds to a panel of `c`, without its operands.
PairProduct tile_panel(const TileProduct& product, gemm::Region region, bool follows, const PairRun& run) {
  float* c = product.c + region.rows.first * product.c_stride + region.columns.first;
  return {.rows = region.rows.count,
          .columns = region.columns.count,
          .runs = {&run, 1},
          .before = product.accumulate || follows ? c : nullptr,
          .before_stride = product.c_stride,
          .out = reinterpret_cast<std::byte*>(c),
          .out_row_bytes = product.c_stride * size_of(DType::float32)};
}

void multiply_rounded(const PairKernels& kernels, const TileProduct& product, gemm::Range rows, gemm::Range depth) {
  alignas(64) std::array<Bfloat16Pair, rounded_rows * rounded_depth / 2> strips;
  alignas(64) std::array<Bfloat16Pair, panel_columns * rounded_depth / 2> panel;
  const PackedPairs a{strips.data(), padded_pairs(depth.count)};
  const PairRun run{0, ceil_div(depth.count, 2), &product.gain};
  kernels.pack_rows(float_lines(product.a, product.a_row_stride, product.a_depth_stride), {rows, depth}, a);
  for (std::int64_t j = 0; j < product.columns; j += panel_columns) {
    const gemm::Range columns = gemm::Range{0, product.columns}.piece(j, panel_columns);
    const PackedPairs b{panel.data(), round_up(columns.count, pairs_per_vector)};
    kernels.pack_panel(float_lines(product.b, 1, product.b_stride), {columns, depth}, b);
    PairProduct part = tile_panel(product, {rows, columns}, depth.first > 0, run);
    part.a = a;
    part.b = b;
    kernels.multiply(part, nullptr);
  }
}

/// The same on the route to AMX. A call to the library has a fixed cost, so it takes two panels at a time.
void multiply_rounded(const PairKernels& kernels, GemmLibrary& library, const TileProduct& product, gemm::Range rows,
                      gemm::Range depth) {
  constexpr std::int64_t band = 2 * panel_columns;
  alignas(64) std::array<Bfloat16Pair, rounded_rows * rounded_depth / 2> for_a;
  alignas(64) std::array<Bfloat16Pair, rounded_depth * band / 2> for_b;
  alignas(64) std::array<float, rounded_rows * band> sums;
  const PairRun run{0, ceil_div(depth.count, 2), &product.gain};
  const gemm::Operand a =
      gemm::library_operand(kernels, float_lines(product.a, product.a_row_stride, product.a_depth_stride),
                            {rows, depth}, {for_a.data(), rounded_depth / 2});
  for (std::int64_t start = 0; start < product.columns; start += band) {
    const gemm::Range columns = gemm::Range{0, product.columns}.piece(start, band);
    const gemm::Operand b = gemm::library_operand(kernels, float_lines(product.b, product.b_stride, 1),
                                                  {depth, columns}, {for_b.data(), band / 2});
    gemm::Operand out = float_lines(sums.data(), band, 1);
    out.rows = a.rows;
    out.columns = b.columns;
    library.multiply(a, b, out, false);
    for (std::int64_t j = 0; j < columns.count; j += panel_columns) {
      PairProduct part = tile_panel(product, {rows, columns.piece(j, panel_columns)}, depth.first > 0, run);
      part.a = {&sums[j], band};
      kernels.add_scaled_sums(part);
    }
  }
}

}  // namespace

TileMultiplier::TileMultiplier(const Context& context, std::initializer_list<const View*> operands)
    : math_(tile_math()), units_(&context.units) {
  const auto is_wide = [](const View* view) { return view->dtype != DType::bfloat16; };
  if (units_->kernels == nullptr || std::ranges::any_of(operands, is_wide)) units_ = nullptr;
}

void TileMultiplier::operator()(const TileProduct& product) const {
  if (units_ == nullptr || !pays_to_round(product, *units_)) return math_.multiply(product);
  if (product.row_factors != nullptr) {
    const RowMath& math = row_math();
    for (std::int64_t i = 0; i < product.rows; ++i) {
      float* row = product.c + i * product.c_stride;
      const float factor = product.row_factors[i * product.factor_stride];
      if (factor != 1) math.affine(row, factor, 0, row, product.columns);
    }
  }
  const gemm::Range rows{0, product.rows}, depth{0, product.depth};
  for (std::int64_t i = 0; i < rows.count; i += rounded_rows) {
    for (std::int64_t k = 0; k < depth.count; k += rounded_depth) {
      const gemm::Range some_rows = rows.piece(i, rounded_rows), some_depth = depth.piece(k, rounded_depth);
      if (units_->library) {
        multiply_rounded(*units_->kernels, *units_->library, product, some_rows, some_depth);
      } else {
        multiply_rounded(*units_->kernels, product, some_rows, some_depth);
      }
    }
  }
}

}  // namespace tessera::detail::cpu
