#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace tessera::detail::cpu {

/// Keeps large freed blocks for reuse. A training step asks for the same sizes again and again, and the system would
/// clear fresh pages for each.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  MemoryPool() = default;
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// At least `bytes`, aligned to a cache line. The block keeps the pool alive.
  std::shared_ptr<std::byte> take(std::int64_t bytes);

 private:
  std::byte* take_large(std::int64_t bytes);
  void give_back(std::byte* block, std::int64_t bytes);

  std::mutex mutex_;
  std::multimap<std::int64_t, std::byte*> idle_;
  std::int64_t idle_bytes_ = 0;
  std::int64_t lent_bytes_ = 0;
  std::int64_t most_lent_bytes_ = 0;
};

}  // namespace tessera::detail::cpu
