#pragma once

#include <cstdint>

#include "cpu/product/region.hpp"

namespace tessera::detail::cpu::product {

/// Whether oneDNN multiplies bfloat16 with AVX-512 BF16 or AMX here. It heeds `ONEDNN_MAX_CPU_ISA`.
bool has_bfloat16_units();

/// Both operands are bfloat16 without scales, and there is enough to do in these rows of the output.
bool suits_bfloat16_units(const Product& product, Range rows);

/// The extent that differs from call to call, as an expert's does. oneDNN then generates no new code for each.
enum class Varying : std::uint8_t { nothing, rows, depth };

/// Computes rows of a product that suit, on the calling thread's OpenMP team. Returns false, with nothing written, if
/// oneDNN has no fast kernel for them.
bool multiply_with_bfloat16_units(const Product& product, Range rows, Varying varying = Varying::nothing);

}  // namespace tessera::detail::cpu::product
