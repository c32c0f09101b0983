#pragma once
// Chooses the instruction sets that the kernels are compiled for. Include it before any Highway header.
//
// The kernels need vectors of a fixed size and at least four floats, so SSSE3 is the baseline on x86, and SVE is off.

#define HWY_WANT_SSSE3 1
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
