#include "cuda/attention/softmax.hpp"
#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

/// One line of a tile.
struct Query {
  std::int64_t scores;      ///< Where its scores start.
  std::int64_t head_row;    ///< Among the rows of `q` and `out`.
  std::int64_t statistic;   ///< Its place in `log_sum_exp`.
  std::int64_t from, seen;  ///< It sees no key of the tile before `from`, and none from `seen` on.
  std::int32_t segment;
};

struct Scoring {
  QueryTile tile;
  std::int64_t length, heads, members, key_count, first_query, keys_before, keys_after, leading;
  const std::int32_t *segments, *query_segments;
  Floats scores;
  float scale, cap;

  Scoring(const kernels::Attention& attention, const QueryTile& queries, const View& matrices)
      : tile(queries),
        length(attention.q.shape[1]),
        heads(attention.q.shape[2]),
        members(heads / attention.k.shape[2]),
        key_count(attention.key_count()),
        first_query(attention.first_query),
        keys_before(attention.keys_before),
        keys_after(attention.keys_after),
        leading(matrices.strides[1]),
        segments(ids_of(attention.segments, queries.row)),
        query_segments(ids_of(attention.query_segments, queries.row)),
        scores(matrices),
        scale(attention.scale),
        cap(attention.soft_cap) {}

  static const std::int32_t* ids_of(const std::optional<View>& ids, std::int64_t row) {
    return ids ? ids->at(row).data<std::int32_t>() : nullptr;
  }

  __device__ __forceinline__ Query query(std::int64_t line) const {
    const std::int64_t position = tile.first + line / members % tile.count, own = first_query + position;
    const std::int64_t head = line / members / tile.count * members + line % members;
    Query query{line * leading,
                (tile.row * length + position) * heads + head,
                (tile.row * heads + head) * length + position,
                own - keys_before - tile.first_key,
                std::max<std::int64_t>(std::min(own + keys_after + 1 - tile.first_key, tile.keys), 0),
                0};
    if (segments == nullptr) return query;
    if (query_segments != nullptr) {
      query.segment = query_segments[position];
    } else if (own >= 0 && own < key_count) {
      query.segment = segments[own];
    } else {
      query.seen = 0;
    }
    return query;
  }

  /// Scaled and capped, and minus infinity where the query does not see the key, which counts from the tile's first.
  template <bool Capped>
  __device__ __forceinline__ Pack masked(const Query& query, std::int64_t key) const {
    const int count = key < query.seen ? pack_count(key, query.seen) : 0;
    const int skipped = key < query.from ? pack_count(key, query.from) : 0;
    if (count <= skipped) return splat(-infinity);
    const Pack values = scores.load(query.scores + key, count);
    const Bits ids = segments != nullptr
                         ? load_words(reinterpret_cast<const std::uint32_t*>(segments) + tile.first_key + key, count, 1)
                         : Bits{};
    return tabulate([&](int i) {
      if (i < skipped || i >= count || static_cast<std::int32_t>(ids[i]) != query.segment) return -infinity;
      return Capped ? cap * tanhf(values[i] * scale / cap) : values[i] * scale;
    });
  }

  /// The derivative of a score that `masked` gave by the product of its query and key.
  template <bool Capped>
  __device__ __forceinline__ float slope(float score) const {
    return Capped ? scale * (1 - score / cap * (score / cap)) : scale;
  }
};

/// Hidden keys weigh nothing, whatever `reference` is.
__device__ __forceinline__ float weight_of(float score, float reference) {
  return score == -infinity ? 0 : expf(score - reference);
}

template <bool Capped>
void start_softmax(const kernels::Attention& attention, const QueryTile& tile, const View& scores,
                   const View& probabilities, const Context& context) {
  const Scoring scoring(attention, tile, scores);
  const Floats log_sum_exp = attention.log_sum_exp;
  const Reals out = probabilities;
  for_each_team(context, tile.count * scoring.heads, tile.keys, [=] __device__(std::int64_t line, const Team& team) {
    const Query query = scoring.query(line);
    const float largest =
        team.max(query.seen, -infinity, [&](std::int64_t key, int) { return scoring.masked<Capped>(query, key); });
    const auto weights = [&](std::int64_t key, int) {
      return each(scoring.masked<Capped>(query, key), [=](float score) { return weight_of(score, largest); });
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

template <bool Capped>
void start_softmax_gradient(const kernels::AttentionGradient& gradient, const QueryTile& tile, const View& scores,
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
      const Pack masked = scoring.masked<Capped>(query, key);
      const Pack p = each(masked, [=](float score) { return weight_of(score, log_total); });
      const Pack dp = key < query.seen ? incoming.load(query.scores + key, count) : Pack{};
      weights.store(query.scores + key, count, p);
      outgoing.store(query.scores + key, count, tabulate([&](int i) {
                       return weighted((dp[i] - mean) * scoring.slope<Capped>(masked[i]), p[i]);
                     }));
    });
  });
}

}  // namespace

void softmax(const kernels::Attention& attention, const QueryTile& tile, const View& scores, const View& probabilities,
             const Context& context) {
  const auto start = attention.soft_cap != 0 ? start_softmax<true> : start_softmax<false>;
  start(attention, tile, scores, probabilities, context);
}

void softmax_gradient(const kernels::AttentionGradient& gradient, const QueryTile& tile, const View& scores,
                      const View& dprobabilities, const View& probabilities, const View& dscores,
                      const Context& context) {
  const auto start = gradient.forward.soft_cap != 0 ? start_softmax_gradient<true> : start_softmax_gradient<false>;
  start(gradient, tile, scores, dprobabilities, probabilities, dscores, context);
}

}  // namespace tessera::detail::cuda
