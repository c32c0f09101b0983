#pragma once

#include <cstdint>

#include "cpu/gemm/operand.hpp"

namespace tessera::detail::cpu::gemm {

inline constexpr std::int64_t cache_line = 64;
inline constexpr std::int64_t floats_per_line = cache_line / sizeof(float);
inline constexpr std::int64_t max_pack_width = 256;

/// Writes a tile's values, widened and scaled, as float32 rows. Each row is padded to a multiple of two
/// vectors. The tile may be stored either way round, and is at most `max_pack_width` columns wide.
void pack(const Operand& operand, Region tile, float* to, std::int64_t to_stride);

}  // namespace tessera::detail::cpu::gemm
