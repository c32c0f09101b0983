// int8 GEMMs through oneDNN, where the processor sums products of bytes in 32 bits.

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <array>
#include <bit>

#include "cpu/gemm/one_thread.hpp"
#include "cpu/gemm/paths.hpp"

namespace tessera::detail::cpu::gemm {
namespace {

/// oneDNN shifts one operand to unsigned bytes, and deeper sums could then overflow.
constexpr std::int64_t most_integer_depth = (std::int64_t{1} << 16) - 1;

bool sum_integers(const Operand& a, const Operand& b, Region region, Range depth, std::int32_t* sums,
                  std::int64_t stride) {
  const auto leading = [](const Operand& x) {
    return x.row_major() ? std::max(x.row_bytes, x.columns) : std::max(x.column_bytes, x.rows);
  };
  const std::int32_t no_offset = 0;
  const OneThread alone;
  return dnnl_gemm_s8s8s32(a.row_major() ? 'N' : 'T', b.row_major() ? 'N' : 'T', 'F', region.rows.count,
                           region.columns.count, depth.count, 1,
                           reinterpret_cast<const std::int8_t*>(a.at(region.rows.first, depth.first)), leading(a), 0,
                           reinterpret_cast<const std::int8_t*>(b.at(depth.first, region.columns.first)), leading(b), 0,
                           0, sums, stride, &no_offset) == dnnl_success;
}

/// Without VNNI, oneDNN on x86 saturates pairs of products at 16 bits, and elsewhere it has only plain loops.
bool has_exact_dot_products() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2")) return false;
  constexpr std::int64_t side = 64;
  std::array<std::int8_t, side * side> largest;
  std::array<std::int32_t, side * side> sums{};
  largest.fill(127);
  const Operand x{reinterpret_cast<std::byte*>(largest.data()), DType::int8, side, side, side, 1};
  return sum_integers(x, x, {{0, side}, {0, side}}, {0, side}, sums.data(), side) &&
         std::ranges::count(sums, side * 127 * 127) == side * side;
#else
  return false;
#endif
}

}  // namespace

bool multiply_integers(const Operand& a, const Operand& b, Region region, Range depth, Sums sums) {
  static const bool available = has_exact_dot_products();
  const bool scaled_along_k = a.scales.block.columns != ScaleBlock::all || b.scales.block.rows != ScaleBlock::all;
  if (!available || sums.accumulate || scaled_along_k || depth.count == 0 || depth.count > most_integer_depth)
    return false;
  const std::int64_t stride = std::max(sums.stride, region.columns.count);
  if (!sum_integers(a, b, region, depth, reinterpret_cast<std::int32_t*>(sums.data), stride)) return false;

  std::array<float, max_pack_width> column_scales;
  for (std::int64_t done = 0; done < region.columns.count; done += max_pack_width) {
    const Range columns = region.columns.piece(done, max_pack_width);
    for (std::int64_t j = 0; j < columns.count; ++j) column_scales[j] = *b.scales.at(0, columns.first + j);
    for (std::int64_t i = 0; i < region.rows.count; ++i) {
      const float row_scale = *a.scales.at(region.rows.first + i, 0);
      float* row = sums.data + i * stride + done;
      for (std::int64_t j = 0; j < columns.count; ++j) {
        row[j] = static_cast<float>(std::bit_cast<std::int32_t>(row[j])) * row_scale * column_scales[j];
      }
    }
  }
  return true;
}

}  // namespace tessera::detail::cpu::gemm
