#pragma once

#include "cpu/product/region.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu::product {

/// Whether oneDNN multiplies bfloat16 with AVX-512 BF16 or AMX here. It heeds `ONEDNN_MAX_CPU_ISA`.
bool has_bfloat16_units();

/// Both operands are bfloat16 without scales, and there are enough rows.
bool suits_bfloat16_units(const Product& product);

/// Computes all of a product that suits, on the calling thread's OpenMP team. Returns false, with nothing written, if
/// oneDNN has no kernel for it.
bool multiply_with_bfloat16_units(const Product& product);

}  // namespace tessera::detail::cpu::product
