#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "cpu/bfloat16/units.hpp"
#include "cpu/memory_pool.hpp"
#include "cpu/thread_pool.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera::detail::cpu {

/// What a CPU kernel may use besides its arguments.
struct Context {
  int threads = 1;
  Bfloat16Units units{};
  std::shared_ptr<MemoryPool> pool = std::make_shared<MemoryPool>();
  std::shared_ptr<ThreadPool> thread_pool = std::make_shared<ThreadPool>(threads);
  /// If set, it counts the pairs of a tile of queries and a tile of keys that attention looks at.
  std::atomic<std::int64_t>* attention_tiles = nullptr;

  /// Room for `count` unset values, aligned to a cache line.
  template <class T>
  std::shared_ptr<T> scratch(std::int64_t count) const {
    return std::reinterpret_pointer_cast<T>(pool->take(count * static_cast<std::int64_t>(sizeof(T))));
  }
};

/// `make_cpu_device` with the units given, so that tests can take each path on any processor.
std::unique_ptr<Device> make_device(int threads, const Bfloat16Units& units);

}  // namespace tessera::detail::cpu
