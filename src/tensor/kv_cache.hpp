#pragma once
// The entry that attention keeps in a `DecodingCache`.

#include <cstdint>

#include "tessera/runtime/device.hpp"
#include "tessera/tensor/decoding_cache.hpp"

namespace tessera::detail {

/// This rank's keys, values and segments, each [batch, positions, ...].
struct KvArrays {
  Array keys;
  Array values;    ///< Null if the keys serve as values.
  Array segments;  ///< Null if there are none.
};

/// What the new queries attend to: `earlier` positions from the cache, then the new ones, then unwritten room.
struct KvContext {
  KvArrays arrays;
  std::int64_t earlier = 0;
};

/// Appends these rows of `added` to their entry. No query looks further back than `reach` positions, so older ones may
/// go.
KvContext append_to_kv_cache(const CachedRows& rows, Device& device, const KvArrays& added, std::int64_t reach);

}  // namespace tessera::detail
