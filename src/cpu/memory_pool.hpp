#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace tessera::detail::cpu {

/// Cuts large blocks from a few mappings, and joins them again when they come back. The system clears every fresh
/// page, so a step that reuses its activations' memory for its gradients, whatever their sizes, saves that time.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  MemoryPool();
  /// Smaller blocks come from `operator new`.
  explicit MemoryPool(std::int64_t smallest_pooled) : smallest_pooled_(smallest_pooled) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// At least `bytes`, aligned to a cache line. The block keeps the pool alive.
  std::shared_ptr<std::byte> take(std::int64_t bytes);

  /// The address space that it holds. Only what has been used of it takes memory.
  std::int64_t mapped_bytes() const;

 private:
  struct Mapping {
    std::int64_t bytes;
    std::int64_t touched = 0;  ///< How far into it blocks have ever reached.
  };
  using BySize = std::multimap<std::int64_t, std::byte*>;
  using Gaps = std::map<std::byte*, BySize::iterator>;

  std::byte* take_large(std::int64_t bytes);
  void give_back(std::byte* block, std::int64_t bytes);
  void map_more(std::int64_t bytes);
  void release_idle_pages();
  [[noreturn]] void refuse_request(std::int64_t bytes) const;
  void add_gap(std::byte* start, std::int64_t bytes);
  /// Returns its size.
  std::int64_t remove_gap(Gaps::iterator gap);

  std::int64_t smallest_pooled_;
  mutable std::mutex mutex_;
  std::map<std::byte*, Mapping> mappings_;
  BySize by_size_;
  Gaps gaps_;
  std::int64_t mapped_bytes_ = 0;
  std::int64_t lent_bytes_ = 0;
  std::int64_t most_lent_bytes_ = 0;
};

}  // namespace tessera::detail::cpu
