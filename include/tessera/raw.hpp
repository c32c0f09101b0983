#pragma once
// The kernels alone, on memory that the caller owns. It all links with `tessera::core`.

/// \namespace tessera::raw
/// GEMM, grouped GEMM, quantization and MoE dispatch on the caller's own buffers, without layouts or gradients.

#include "tessera/raw/buffer.hpp"
#include "tessera/raw/dispatch.hpp"
#include "tessera/raw/gemm.hpp"
#include "tessera/raw/quantize.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/owned_rank.hpp"
