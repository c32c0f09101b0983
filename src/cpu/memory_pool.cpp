#include "cpu/memory_pool.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <new>
#include <ranges>

#include "cpu/parallel.hpp"
#include "tessera/runtime/error.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(first, bytes)
#endif

namespace tessera::detail::cpu {
namespace {

constexpr std::int64_t pool_alignment = 64;
constexpr std::int64_t block_step = 4096;
constexpr std::int64_t huge_page = std::int64_t{2} << 20;
constexpr std::int64_t beyond_any_memory = std::int64_t{1} << 60;
#if defined(__SANITIZE_ADDRESS__)
constexpr std::int64_t usual_smallest_pooled = INT64_MAX;  // Pooled blocks would hide overruns from the sanitizer.
#else
constexpr std::int64_t usual_smallest_pooled = std::int64_t{64} << 10;
#endif

/// It aligns within a plain allocation, since glibc's aligned ones bypass its per-thread cache.
std::shared_ptr<std::byte> take_small(std::int64_t bytes) {
  auto* room = static_cast<std::byte*>(::operator new(bytes + pool_alignment));
  const std::int64_t front = -reinterpret_cast<std::intptr_t>(room) & (pool_alignment - 1);
  // The sanitizer must still see overruns into the padding.
  ASAN_POISON_MEMORY_REGION(room, front);
  ASAN_POISON_MEMORY_REGION(room + front + bytes, pool_alignment - front);
  return {room + front, [room](std::byte* /*block*/) { ::operator delete(room); }};
}

}  // namespace

MemoryPool::MemoryPool() : MemoryPool(usual_smallest_pooled) {}

MemoryPool::~MemoryPool() {
  for (const auto& [start, mapping] : mappings_) munmap(start, mapping.bytes);
}

std::shared_ptr<std::byte> MemoryPool::take(std::int64_t bytes) {
  if (bytes < std::min(smallest_pooled_, beyond_any_memory)) return take_small(bytes);
  const std::int64_t rounded = bytes < beyond_any_memory ? round_up(bytes, block_step) : bytes;
  return {take_large(rounded),
          [pool = shared_from_this(), rounded](std::byte* block) { pool->give_back(block, rounded); }};
}

std::int64_t MemoryPool::mapped_bytes() const {
  const std::lock_guard lock(mutex_);
  return mapped_bytes_;
}

std::byte* MemoryPool::take_large(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes >= beyond_any_memory) refuse_request(bytes);
  if (by_size_.lower_bound(bytes) == by_size_.end()) map_more(bytes);
  // The smallest gap that fits, and of those the newest, which may still be in cache.
  std::byte* block = std::prev(by_size_.upper_bound(by_size_.lower_bound(bytes)->first))->second;
  const std::int64_t room = remove_gap(gaps_.find(block));
  if (room > bytes) add_gap(block + bytes, room - bytes);
  lent_bytes_ += bytes;
  most_lent_bytes_ = std::max(most_lent_bytes_, lent_bytes_);

  const auto own = std::prev(mappings_.upper_bound(block));
  if (const std::int64_t end = block + bytes - own->first; end > own->second.touched) {
    own->second.touched = end;
    release_idle_pages();
  }
  return block;
}

// Fresh pages are about to be used, so the gaps have proved too small, as when one size keeps growing.
void MemoryPool::release_idle_pages() {
  std::int64_t touched = 0;
  for (const auto& [start, mapping] : mappings_) touched += mapping.touched;
  if (touched <= most_lent_bytes_ + most_lent_bytes_ / 8) return;
  for (const auto& [bytes, start] : std::ranges::subrange(by_size_.lower_bound(huge_page), by_size_.end())) {
    const std::int64_t skipped = -reinterpret_cast<std::intptr_t>(start) & (huge_page - 1);
    madvise(start + skipped, (bytes - skipped) / huge_page * huge_page, MADV_DONTNEED);
  }
}

void MemoryPool::give_back(std::byte* block, std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  lent_bytes_ -= bytes;
  // Mappings may adjoin, but a gap stays within one, so that each can be unmapped alone.
  if (const auto after = gaps_.find(block + bytes); after != gaps_.end() && !mappings_.contains(after->first)) {
    bytes += remove_gap(after);
  }
  if (auto before = gaps_.lower_bound(block); before != gaps_.begin() && !mappings_.contains(block)) {
    --before;
    if (before->first + before->second->first == block) {
      block = before->first;
      bytes += remove_gap(before);
    }
  }
  add_gap(block, bytes);
}

void MemoryPool::map_more(std::int64_t bytes) {
  // Unused mappings have proved too small, and growing sizes must not make memory creep.
  for (auto mapping = mappings_.begin(); mapping != mappings_.end();) {
    const auto gap = gaps_.find(mapping->first);
    if (gap == gaps_.end() || gap->second->first < mapping->second.bytes) {
      ++mapping;
      continue;
    }
    mapped_bytes_ -= remove_gap(gap);
    munmap(mapping->first, mapping->second.bytes);
    mapping = mappings_.erase(mapping);
  }
  const std::int64_t roomy = std::clamp(mapped_bytes_, 8 * huge_page, 512 * huge_page);
  for (const std::int64_t size : {round_up(std::max(bytes, roomy), huge_page), bytes}) {
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) continue;
#ifdef MADV_HUGEPAGE
    madvise(start, size, MADV_HUGEPAGE);
#endif
    mappings_.emplace(static_cast<std::byte*>(start), Mapping{size});
    mapped_bytes_ += size;
    return add_gap(static_cast<std::byte*>(start), size);
  }
  refuse_request(bytes);
}

void MemoryPool::refuse_request(std::int64_t bytes) const {
  throw Error(fmt::format("out of memory: asked for {} MiB with {} MiB in use", bytes >> 20, lent_bytes_ >> 20));
}

void MemoryPool::add_gap(std::byte* start, std::int64_t bytes) { gaps_.emplace(start, by_size_.emplace(bytes, start)); }

std::int64_t MemoryPool::remove_gap(Gaps::iterator gap) {
  const std::int64_t bytes = gap->second->first;
  by_size_.erase(gap->second);
  gaps_.erase(gap);
  return bytes;
}

}  // namespace tessera::detail::cpu
