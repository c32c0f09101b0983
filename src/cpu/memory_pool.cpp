#include "cpu/memory_pool.hpp"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <iterator>
#include <new>

#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu {
namespace {

constexpr std::align_val_t pool_alignment{64};
constexpr std::int64_t huge_page = std::int64_t{2} << 20;
#if defined(__SANITIZE_ADDRESS__)
constexpr std::int64_t smallest_pooled = INT64_MAX;  // Pooled blocks would hide overruns from the sanitizer.
#else
constexpr std::int64_t smallest_pooled = std::int64_t{64} << 10;
#endif

/// Rounds up to one of 16 steps per doubling, so that near sizes share blocks.
std::int64_t size_class(std::int64_t bytes) {
  const auto step = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(bytes)) / 16);
  return (bytes + step - 1) / step * step;
}

}  // namespace

MemoryPool::~MemoryPool() {
  for (const auto& [bytes, block] : idle_) munmap(block, bytes);
}

std::shared_ptr<std::byte> MemoryPool::take(std::int64_t bytes) {
  if (bytes < smallest_pooled) {
    return {static_cast<std::byte*>(::operator new(bytes, pool_alignment)),
            [](std::byte* block) { ::operator delete(block, pool_alignment); }};
  }
  const std::int64_t rounded = size_class(bytes);
  return {take_large(rounded),
          [pool = shared_from_this(), rounded](std::byte* block) { pool->give_back(block, rounded); }};
}

std::byte* MemoryPool::take_large(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  void* block = nullptr;
  if (auto next = idle_.upper_bound(bytes); next != idle_.begin() && std::prev(next)->first == bytes) {
    block = idle_.extract(std::prev(next)).mapped();  // The newest, which may still be in cache.
    idle_bytes_ -= bytes;
  } else {
    // Idle blocks may add an eighth to the most that was ever in use, so changing sizes cannot make memory creep.
    const std::int64_t needed = std::max(most_lent_bytes_, lent_bytes_ + bytes);
    while (!idle_.empty() && lent_bytes_ + bytes + idle_bytes_ > needed + needed / 8) {
      const auto largest = idle_.extract(std::prev(idle_.end()));
      munmap(largest.mapped(), largest.key());
      idle_bytes_ -= largest.key();
    }
    block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) {
      throw Error(fmt::format("out of memory: asked for {} MiB with {} MiB in use", bytes >> 20, lent_bytes_ >> 20));
    }
#ifdef MADV_HUGEPAGE
    if (bytes >= huge_page) madvise(block, bytes, MADV_HUGEPAGE);
#endif
  }
  lent_bytes_ += bytes;
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);
  return static_cast<std::byte*>(block);
}

void MemoryPool::give_back(std::byte* block, std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  idle_.emplace(bytes, block);
  idle_bytes_ += bytes;
  lent_bytes_ -= bytes;
}

}  // namespace tessera::detail::cpu
