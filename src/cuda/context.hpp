#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "cuda/routes.hpp"
#include "runtime/kernel_checks.hpp"
#include "runtime/rounding.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::detail::cuda {

class FilledBuffer;
class FusedAttention;
class LtProducts;

/// The first bad input that a kernel met. Kernels pass over such input, and the host throws when it next waits.
struct Fault {
  enum Kind : int { none, index, group_size, group_total };

  int kind = none;
  IndexRange range{};
  bool outer = false;
  std::int64_t value = 0;
  std::int64_t other = 0;  ///< The group of a size, or the rows that a total exceeds.
};

using Tally = unsigned long long;

/// What a kernel's host code works with.
struct Context {
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20;
  /// Threads spread their counts over so many tallies, or they would queue for one.
  static constexpr std::int64_t tally_count = 1024;

  Device& device;  ///< For scratch arrays, which may be dropped as soon as their last kernel has been started.
  cudaStream_t stream = nullptr;
  int gpu = 0, capability = 0, multiprocessors = 0;
  std::size_t shared_bytes = 0;  ///< The most that a block can ask for.
  Fault* fault = nullptr;
  void* workspace = nullptr;      ///< For one library call at a time.
  Tally* tallies = nullptr;       ///< For counts of range errors. They are zero between kernels.
  FilledBuffer* zeros = nullptr;  ///< A kernel that changes them must make them zero again.
  FilledBuffer* ones = nullptr;   ///< The scales of an operand that has none.
  LtProducts* products = nullptr;
  Routes* routes = nullptr;
  FusedAttention* fused_attention = nullptr;  ///< Null if cuDNN is avoided.
  Avoided avoided{};
  bool fp8_units = false;
  bool hopper_kernels = false;  ///< Whether CUTLASS's can be used.
};

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

}  // namespace tessera::detail::cuda
