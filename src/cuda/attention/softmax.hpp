#pragma once

#include "cuda/context.hpp"

namespace tessera::detail::cuda {

/// Some queries of one row of the batch, and the run of keys that they see. Its matrices have a row for each position
/// and each head that shares a KV head, in that order: [kv_heads, count * members, keys].
struct QueryTile {
  std::int64_t row = 0;
  std::int64_t first = 0, count = 0;
  std::int64_t first_key = 0, keys = 0;
};

/// Turns float32 scores into probabilities, which may take their place, and writes the queries' `log_sum_exp`.
void softmax(const kernels::Attention& attention, const QueryTile& tile, const View& scores, const View& probabilities,
             const Context& context);

/// From the scores and the probabilities' gradients, both float32, to the probabilities and the scores' gradients. All
/// four have the same strides, and the results may take the operands' places.
void softmax_gradient(const kernels::AttentionGradient& gradient, const QueryTile& tile, const View& scores,
                      const View& dprobabilities, const View& probabilities, const View& dscores,
                      const Context& context);

}  // namespace tessera::detail::cuda
