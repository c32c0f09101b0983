#pragma once
// Makes `make_device` take each of the CPU's bfloat16 paths, whatever the processor. On a GPU these do nothing.

#include <functional>

#include "cpu/bfloat16/units.hpp"

namespace tessera::test {

/// None, except within the next three.
const detail::cpu::Bfloat16Units& units_under_test();

/// Runs `body` on the imitation of AVX-512 BF16, and on the real instructions if the processor has them.
void for_each_dot_product(const std::function<void()>& body);

/// Runs `body` on the path to AMX: through oneDNN if that has a bfloat16 product here, or else through a stand-in.
void with_gemm_library(const std::function<void()>& body);

/// Both of those.
void for_each_bfloat16_path(const std::function<void()>& body);

/// The library's own kernels, compiled over plain loops in place of the instructions.
const detail::cpu::PairKernels& imitated_pair_kernels();

}  // namespace tessera::test
