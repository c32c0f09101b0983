#include "cuda/attention/softmax.hpp"
#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

/// One line of a tile.
struct Query {
  std::int64_t scores;     ///< Where its scores start.
  std::int64_t head_row;   ///< Among the rows of `q` and `out`.
  std::int64_t statistic;  ///< Its place in `log_sum_exp`.
  std::int64_t seen;       ///< It sees no key from this one on.
  std::int32_t segment;
};

struct Scoring {
  QueryTile tile;
  std::int64_t length, heads, members, kv_length, first_query, leading;
  const std::int32_t* segments;
  Floats scores;
  float scale;

  Scoring(const kernels::Attention& attention, const QueryTile& queries, const View& matrices)
      : tile(queries),
        length(attention.q.shape[1]),
        heads(attention.q.shape[2]),
        members(heads / attention.k.shape[2]),
        kv_length(attention.k.shape[1]),
        first_query(attention.first_query),
        leading(matrices.strides[1]),
        segments(attention.segments ? attention.segments->at(queries.row).data<std::int32_t>() : nullptr),
        scores(matrices),
        scale(attention.scale) {}

  __device__ __forceinline__ Query query(std::int64_t line) const {
    const std::int64_t position = tile.first + line / members % tile.count, own = first_query + position;
    const std::int64_t head = line / members / tile.count * members + line % members;
    const bool lost = own < 0 || (segments != nullptr && own >= kv_length);
    return {line * leading, (tile.row * length + position) * heads + head,
            (tile.row * heads + head) * length + position, lost ? 0 : std::min(own + 1, tile.keys),
            segments != nullptr && !lost ? segments[own] : 0};
  }

  /// Scaled, and minus infinity where the query does not see the key.
  __device__ __forceinline__ Pack masked(const Query& query, std::int64_t key) const {
    const int count = pack_count(key, query.seen);
    if (count <= 0) return splat(-infinity);
    const Pack values = scores.load(query.scores + key, count);
    const Bits ids =
        segments != nullptr ? load_words(reinterpret_cast<const std::uint32_t*>(segments) + key, count, 1) : Bits{};
    return tabulate([&](int i) {
      return i < count && static_cast<std::int32_t>(ids[i]) == query.segment ? values[i] * scale : -infinity;
    });
  }
};

/// Hidden keys weigh nothing, whatever `reference` is.
__device__ __forceinline__ float weight_of(float score, float reference) {
  return score == -infinity ? 0 : expf(score - reference);
}

}  // namespace

void softmax(const kernels::Attention& attention, const QueryTile& tile, const View& scores, const View& probabilities,
             const Context& context) {
  const Scoring scoring(attention, tile, scores);
  const Floats log_sum_exp = attention.log_sum_exp;
  const Reals out = probabilities;
  for_each_team(context, tile.count * scoring.heads, tile.keys, [=] __device__(std::int64_t line, const Team& team) {
    const Query query = scoring.query(line);
    const float largest =
        team.max(query.seen, -infinity, [&](std::int64_t key, int) { return scoring.masked(query, key); });
    const auto weights = [&](std::int64_t key, int) {
      return each(scoring.masked(query, key), [=](float score) { return weight_of(score, largest); });
    };
    const auto total = static_cast<float>(team.sum(query.seen, weights));
    if (team.member == 0) log_sum_exp[query.statistic] = largest + logf(total);
    const float factor = 1 / total;
    team.for_each_pack(scoring.tile.keys, [&](std::int64_t key, int count) {
      out.store(query.scores + key, count,
                each(weights(key, count), [=](float weight) { return weighted(factor, weight); }));
    });
  });
}

void softmax_gradient(const kernels::AttentionGradient& gradient, const QueryTile& tile, const View& scores,
                      const View& dprobabilities, const View& probabilities, const View& dscores,
                      const Context& context) {
  const Scoring scoring(gradient.forward, tile, scores);
  const Floats log_sum_exp = gradient.forward.log_sum_exp, incoming = dprobabilities;
  const Reals out = gradient.forward.out, grad = gradient.grad, weights = probabilities, outgoing = dscores;
  const std::int64_t width = gradient.grad.shape[3];
  for_each_team(context, tile.count * scoring.heads, tile.keys, [=] __device__(std::int64_t line, const Team& team) {
    const Query query = scoring.query(line);
    const auto mean = static_cast<float>(team.sum(width, [&](std::int64_t column, int count) {
      const Pack a = out.load(query.head_row * width + column, count),
                 b = grad.load(query.head_row * width + column, count);
      return tabulate([&](int i) { return a[i] * b[i]; });
    }));
    const float log_total = log_sum_exp[query.statistic];
    team.for_each_pack(scoring.tile.keys, [&](std::int64_t key, int count) {
      const Pack p = each(scoring.masked(query, key), [=](float score) { return weight_of(score, log_total); });
      const Pack dp = key < query.seen ? incoming.load(query.scores + key, count) : Pack{};
      weights.store(query.scores + key, count, p);
      outgoing.store(query.scores + key, count,
                     tabulate([&](int i) { return weighted((dp[i] - mean) * scoring.scale, p[i]); }));
    });
  });
}

}  // namespace tessera::detail::cuda
