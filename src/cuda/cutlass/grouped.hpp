#pragma once
// The grouped products that CUTLASS runs on Hopper. They take minutes to compile, so this header includes nothing of
// the library's.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace tessera::detail::cuda::hopper {

/// Elements of k that share a scale.
inline constexpr std::int64_t scale_tile = 128;

struct GroupShape {
  std::int32_t m, n, k;
};

/// Arrays on the device, with one entry for each group's `out[m, n] = a[m, k] b[n, k]^T`. `out` is row-major.
///
/// Pointers and leading dimensions must be multiples of 16 bytes, which CUTLASS cannot check. A group with no k must
/// have no m either. The scale for line (or block of lines) `i` of `count`, and element `j` of k, is at `scale_index`.
struct GroupTable {
  int groups = 0;
  GroupShape* shapes = nullptr;
  const void **a = nullptr, **b = nullptr;
  void** out = nullptr;
  const float **a_scales = nullptr, **b_scales = nullptr;
  std::int64_t *a_leading = nullptr, *b_leading = nullptr, *out_leading = nullptr;  ///< In elements.

  /// `count` of its groups, from `first`.
  GroupTable part(int first, int count) const {
    return {count,
            shapes + first,
            a + first,
            b + first,
            out + first,
            a_scales + first,
            b_scales + first,
            a_leading + first,
            b_leading + first,
            out_leading + first};
  }
};

constexpr std::int64_t scale_index(std::int64_t i, std::int64_t count, std::int64_t j) {
  return j / scale_tile * count + i;
}

/// Which operand of an fp8 product is e5m2, if either is. The other is e4m3.
enum class E5m2 : std::uint8_t { neither, a, b };

struct GroupedCall {
  GroupTable table;
  void* workspace = nullptr;
  std::size_t workspace_bytes = 0;
  int gpu = 0, multiprocessors = 0;
  cudaStream_t stream = nullptr;
  E5m2 e5m2 = E5m2::neither;
  bool accumulate = false;  ///< Adds to the output.
};

enum class Form : std::uint8_t {
  bf16_forward,          ///< bfloat16 to bfloat16. Both operands are contiguous along k.
  bf16_input_gradient,   ///< The same with `b` contiguous along n.
  bf16_weight_gradient,  ///< bfloat16 to float32. `a` is contiguous along m, and `b` along n.
  /// fp8 to bfloat16, contiguous along k, which is whole tiles. A scale of `a` covers a line, and one of `b` 128
  /// lines. `b` is e4m3.
  fp8_blocks,
  fp8_tiles,  ///< The same to float32, with a scale for each line of `b` too, which may be e5m2.
  fp8_lines,  ///< As `fp8_tiles`, but to bfloat16, and with both operands in e4m3.
};

/// Whether this build has the kernels.
bool compiled();

/// Returns null, or why the kernel did not start.
const char* multiply(Form form, const GroupedCall& call);

}  // namespace tessera::detail::cuda::hopper
