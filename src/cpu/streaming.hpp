#pragma once
// Stores that bypass the caches. They save reading the memory that they overwrite.

#include <cstddef>
#include <cstdint>

#include "tessera/runtime/view.hpp"

namespace tessera::detail::cpu {

/// Whether an output will mostly have left the caches by the time it is complete.
inline bool outgrows_caches(const View& out) { return out.size() * size_of(out.dtype) >= 16 << 20; }

/// Like `memcpy`, but the whole cache lines of `to` bypass the caches.
void stream_bytes(const void* from, void* to, std::int64_t bytes);

/// Whether stores that bypass the caches are the faster ones. On a Xeon a core has too few of them in flight, and does
/// better to ask for the old contents in good time.
bool bypassing_pays();

}  // namespace tessera::detail::cpu
