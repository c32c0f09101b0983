#pragma once
// Vectorised arithmetic on small float matrices that are already in cache, on the calling thread.

#include <cstdint>

namespace tessera::detail::cpu {

/// `c = a b`, or `c += a b`.
struct TileProduct {
  std::int64_t rows, depth;
  std::int64_t columns;  ///< A multiple of `TileMath::lanes`.
  const float* a;        ///< [rows, depth]
  std::int64_t a_row_stride, a_depth_stride;
  const float* b;  ///< [depth, columns]
  std::int64_t b_stride;
  float* c;  ///< [rows, columns]
  std::int64_t c_stride;
  bool accumulate = false;
  const float* row_factors = nullptr;  ///< If given, multiplies each row of `c` before it is added to.
  std::int64_t factor_stride = 1;      ///< 0 gives every row the first factor.
  float gain = 1;                      ///< Multiplies `a b`, which must not be added to `c` unless this is 1.
};

/// Contiguous attention scores, [keys, queries]. With a query in each lane, a softmax never combines lanes.
struct ScoreTile {
  float* values;
  std::int64_t keys;
  std::int64_t queries;  ///< A multiple of `TileMath::lanes`.
};

/// The functions of one instruction set.
struct TileMath {
  std::int64_t lanes;  ///< Floats in a vector: a power of two up to 16.

  void (*multiply)(const TileProduct& product);
  /// `to[j, i] = from[i, j]`, bit for bit.
  void (*transpose)(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride, std::int64_t rows,
                    std::int64_t columns);

  /// Sets to minus infinity the scores of keys after a query's last, and of those in another segment if any are given.
  void (*hide)(const ScoreTile& scores, const std::int32_t* last_keys, const std::int32_t* key_segments,
               const std::int32_t* query_segments);
  /// Sets to minus infinity the scores of keys before a query's first.
  void (*hide_before)(const ScoreTile& scores, const std::int32_t* first_keys);
  /// Replaces each score s by `cap * tanh(s / cap)`.
  void (*soft_cap)(const ScoreTile& scores, float cap);
  /// One step of a running softmax. Updates each query's largest score and its total of `exp(score - largest)`,
  /// replaces the scores by those exponentials, and gives the factors that bring earlier ones up to date.
  void (*advance_softmax)(const ScoreTile& scores, float* largest, float* totals, float* corrections);
  /// Replaces the scores by probabilities p, and their gradients g by `scale * p * (g - mean_grads)`. If `cap` is not
  /// 0, the scores have been capped by it, and the gradients are multiplied by the cap's slope too.
  void (*softmax_gradient)(const ScoreTile& scores, float* grads, const float* log_totals, const float* mean_grads,
                           float scale, float cap);
};

/// The best that this processor can run.
const TileMath& tile_math();

}  // namespace tessera::detail::cpu
