#pragma once

#include <cstdint>
#include <memory>

#include "cpu/memory_pool.hpp"

namespace tessera::detail::cpu {

/// What a CPU kernel may use besides its arguments.
struct Context {
  int threads = 1;  ///< Also the OpenMP team size while the kernel runs, which oneDNN follows.
  std::shared_ptr<MemoryPool> pool;

  /// Room for `count` unset values, aligned to a cache line. Take it outside parallel regions, since it may throw.
  template <class T>
  std::shared_ptr<T> scratch(std::int64_t count) const {
    return std::reinterpret_pointer_cast<T>(pool->take(count * static_cast<std::int64_t>(sizeof(T))));
  }
};

}  // namespace tessera::detail::cpu
