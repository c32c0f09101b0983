#include "tensor/kv_cache.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "tensor/sequence.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

constexpr std::array kv_members{&KvArrays::keys, &KvArrays::values, &KvArrays::segments};

struct KvEntry {
  KvArrays arrays;
  std::int64_t reach = 0;
  std::int64_t first = 0, end = 0;  ///< The arrays start with these positions of the sequence.

  std::int64_t capacity() const { return arrays.keys.shape()[1]; }
  std::int64_t first_needed() const { return std::max<std::int64_t>(end - reach, 0); }
};

void require_same_form(const KvEntry& entry, const KvArrays& added, std::int64_t rows, std::int64_t reach) {
  if (static_cast<bool>(entry.arrays.segments) != static_cast<bool>(added.segments)) {
    throw InputError(
        "attention: with a cache, give the new tokens' segments in every pass or in none. Start a new cache.");
  }
  for (const auto member : kv_members) {
    const Array &kept = entry.arrays.*member, &fresh = added.*member;
    if (static_cast<bool>(kept) != static_cast<bool>(fresh)) DecodingCache::refuse_other_pass();
    if (!kept) continue;
    Dims shape = fresh.shape();
    shape[0] = rows;
    shape[1] = entry.capacity();
    if (shape != kept.shape() || kept.dtype() != fresh.dtype()) DecodingCache::refuse_other_pass();
  }
  if (entry.reach != reach) DecodingCache::refuse_other_pass();
}

/// The positions of `entry` that are within reach, in new arrays with `rows` rows of `capacity`.
KvEntry relocated(const KvEntry& entry, Device& device, std::int64_t rows, std::int64_t capacity) {
  KvEntry result{{}, entry.reach, entry.first_needed(), entry.end};
  const std::int64_t count = result.end - result.first;
  for (const auto member : kv_members) {
    const Array& from = entry.arrays.*member;
    if (!from) continue;
    Dims shape = from.shape();
    shape[0] = rows;
    shape[1] = capacity;
    const Array& to = result.arrays.*member = device.empty(from.dtype(), shape);
    if (count == 0) continue;
    device.run(kernels::Copy{from.view().slice(1, result.first - entry.first, count), to.view().slice(1, 0, count)});
  }
  return result;
}

}  // namespace

KvContext append_to_kv_cache(const CachedRows& rows, Device& device, const KvArrays& added, std::int64_t reach) {
  auto& entry = DecodingCache::entry_as<std::optional<KvEntry>>(*rows.entry);
  if (entry) {
    require_same_form(*entry, added, rows.count, reach);
    const std::int64_t written = std::exchange(entry->end, rows.length);
    if (written < entry->end || entry->first_needed() < entry->first) DecodingCache::refuse_other_pass();
  }
  // With as much room again as the window, each position is copied about once more.
  const std::int64_t count = added.keys.shape()[1], bound = std::max<std::int64_t>(2 * reach, 256);
  if (!entry || entry->end - entry->first + count > entry->capacity()) {
    const KvEntry before = entry.value_or(KvEntry{added, reach});
    const std::int64_t needed = before.end - before.first_needed() + count;
    const std::int64_t wanted = std::min(rows.capacity_for(rows.length + count), bound);
    entry = relocated(before, device, rows.count, std::max(needed, wanted));
  }
  const KvContext context{entry->arrays, entry->end - entry->first};
  for (const auto member : kv_members) {
    if (const Array& fresh = added.*member) {
      device.run(
          kernels::Copy{part_for(rows, fresh.view()), (entry->arrays.*member).view().slice(1, context.earlier, count)});
    }
  }
  entry->end += count;
  // After a prompt that is longer than the window.
  if (entry->capacity() > bound) entry = relocated(*entry, device, rows.count, bound);
  return context;
}

}  // namespace tessera::detail
