#include "tessera/models/deepseek.hpp"

namespace tessera {

TokenBatch detail::shifted(const TokenBatch& batch, std::int64_t depth) {
  if (batch.contents != TokenBatch::Contents::ids) return batch;
  TokenBatch ahead = batch.slice(0, batch.rows);  // A copy whose sizes are checked.
  for (std::int64_t at = 0; at < batch.rows * batch.length; ++at) {
    const std::int64_t left = batch.length - at % batch.length;
    const bool scored = depth < left && (batch.segments.empty() || batch.segments[at + depth] == batch.segments[at]);
    ahead.inputs[at] = depth < left    ? batch.inputs[at + depth]
                       : depth == left ? std::max(batch.targets[at + depth - 1], 0)
                                       : 0;
    ahead.targets[at] = scored ? batch.targets[at + depth] : ignored_target;
  }
  return ahead;
}

template class DeepSeek<float>;
template class DeepSeek<bfloat16>;
template class DeepSeek<float, AutoRules<>>;
template class DeepSeek<bfloat16, AutoRules<>>;

}  // namespace tessera
