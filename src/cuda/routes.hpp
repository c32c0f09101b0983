#pragma once
// Which routes a GPU's kernels may take, and which they took.

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/runtime/device.hpp"

namespace tessera::detail::cuda {

/// The fast routes that the user has turned off. Doing without one of those is no fallback.
struct Avoided {
  bool cutlass = false, cudnn = false, flash = false, chunks = false, fp8 = false, size_checks = false;

  /// Reads `TESSERA_CUDA_AVOID`.
  static Avoided from_environment();
};

class Routes {
 public:
  /// Reads `TESSERA_CUDA_STRICT`.
  Routes();

  /// How often each fast route has been taken.
  std::int64_t fp8 = 0, cutlass = 0, cudnn = 0, flash = 0, chunks = 0;

  /// The parts of one kernel, such as its groups, count as one fallback for each cause.
  void begin_kernel() { ++kernel_; }
  /// Counts a slow route, and says so if no device of this process has. In strict mode it throws instead.
  void fall_back(const std::string& cause);
  const std::vector<Fallback>& fallbacks() const { return fallbacks_; }

 private:
  bool strict_ = false;
  std::int64_t kernel_ = 0;
  std::vector<Fallback> fallbacks_;
  std::vector<std::int64_t> last_kernels_;  // For each of those.
};

}  // namespace tessera::detail::cuda
