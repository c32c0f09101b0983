#pragma once
// What the operations along a sequence share: document boundaries, and entries of a decoding cache.

#include <initializer_list>
#include <optional>
#include <string_view>

#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera::detail {

using Segments = std::optional<ShardedTensor<std::int32_t, Auto>>;

/// The ids, if there are any, of this rank's rows of `x` at all its positions. `x` starts with a batch and a length.
Array local_segments(std::string_view operation, const Segments& segments, const Value& x);

inline std::optional<View> view_if_any(const Array& array) {
  return array ? std::optional(array.view()) : std::nullopt;
}

/// Throws for what does not go with a cache: segments, and operands that want a gradient.
void require_cacheable(std::string_view operation, const Segments& segments,
                       std::initializer_list<const Value*> operands);

/// The cache's next entry: float32 values that start as zeros.
Array cached_state(DecodingCache& cache, Device& device, const Dims& shape);

/// Appends this rank's part of `x`, whose length is whole, to the cache's next entry. The result has room for more
/// positions than are set.
Array cached_positions(DecodingCache& cache, const Value& x);

}  // namespace tessera::detail
