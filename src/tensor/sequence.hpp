#pragma once
// What the operations along a sequence share: document boundaries, and entries of a decoding cache.

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "tensor/local.hpp"
#include "tessera/tensor/decoding_cache.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera::detail {

using Segments = std::optional<ShardedTensor<std::int32_t, Auto>>;

/// `ids`, which must have the batch and length of `x`, on this rank, split as those of `x` are.
/// `subject` names them in the error.
Array local_ids(std::string_view operation, std::string_view subject, const Value& ids, const Value& x);

/// `local_ids` for segments, if there are any.
Array local_segments(std::string_view operation, const Segments& segments, const Value& x);

/// Throws for operands that want a gradient, and for the segments of an operation that cannot cache them.
void require_cacheable(std::string_view operation, const Segments& segments,
                       std::initializer_list<const Value*> operands);

/// Takes the cache's next entries for this rank's rows of `x`. Rows without a sequence are left out, and are zeros in
/// `out`.
std::vector<CachedRows> next_cached_rows(DecodingCache& cache, const Value& x, const Array& out);

/// These rows of a view whose first dimension is the batch.
inline View part_for(const CachedRows& rows, const View& x) { return x.slice(0, rows.first, rows.count); }

/// The entry of these rows: float32 values that start as zeros.
Array cached_state(const CachedRows& rows, Device& device, const Dims& shape);

}  // namespace tessera::detail
