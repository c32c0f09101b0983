#pragma once
// cuBLASLt, behind a check of its rules. Its own descriptors accept shapes that it cannot run.

#include <cstdint>
#include <memory>

#include "cuda/context.hpp"

namespace tessera::detail::cuda {

/// The elements of k that share a scale with `LtScaling::tiles` and `blocks`.
inline constexpr std::int64_t lt_tile = 128;

/// Where the scale for line `i` of `lines`, and element `j` of k, is. `tiles` is `ceil(k / 128)`.
enum class LtScaling : std::uint8_t {
  scalar,  ///< At 0, or 1 without scales.
  lines,   ///< At `i`.
  tiles,   ///< At `j / 128 * lines + i`.
  blocks,  ///< At `i / 128 * round_up(tiles, 4) + j / 128`.
};

struct LtMatrix {
  void* data = nullptr;
  DType dtype = DType::float32;
  std::int64_t leading = 0, batch_stride = 0;  ///< In elements.
  bool along_k = true;                         ///< Whether an operand is K-major: contiguous along k.
  LtScaling scaling = LtScaling::scalar;
  const float* scales = nullptr;
};

/// `out[j, i] = a[i, :] . b[j, :]` for the `m` lines of `a` and the `n` of `b`, in cuBLAS's column-major terms.
struct LtProblem {
  std::int64_t batch = 1, m = 0, n = 0, k = 0;
  LtMatrix a, b, out;
  bool accumulate = false;
};

/// Null, or the rule that `problem` breaks on a GPU of this compute capability.
const char* broken_rule(const LtProblem& problem, int capability);

class LtProducts {
 public:
  LtProducts();
  ~LtProducts();

  /// Launches the GEMM, which must pass `broken_rule`. False if cuBLASLt has no algorithm for it.
  bool start(const LtProblem& problem, const Context& context);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tessera::detail::cuda
