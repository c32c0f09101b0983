#pragma once
// What both passes of the gated delta rule share: cutting a row into chunks, and the forward algebra of one chunk.
//
// With the state S before a chunk, whose positions are the rows of Q, K and V:
//
//   decay[i, j] = the product of the decays of positions j + 1 to i, for j <= i
//   kept[i]     = the product of the decays of positions 0 to i
//   U           = beta * (V - kept * K S) - beta * (decay * K K^T, below the diagonal) U        solved row by row
//   O           = kept * Q S + (decay * Q K^T) U
//   next S      = kept[last] * S + K^T (decay[last, :] * U)
//
// A chunk ends where a document does, so the algebra knows nothing of segments. A group is one key head of one row of
// the batch; its members are the value heads that read it, and share its products K K^T and Q K^T.

#include <array>
#include <cstdint>

#include "cpu/context.hpp"
#include "cpu/padded_rows.hpp"
#include "cpu/row_math.hpp"
#include "cpu/tile_multiplier.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cpu {

/// The work within a chunk grows with this, and the state's traffic shrinks.
inline constexpr std::int64_t delta_chunk_length = 32;

/// The sizes of a problem, and how its products are computed.
struct DeltaSizes {
  DeltaSizes(const kernels::DeltaRule& kernel, const Context& context);

  std::int64_t length, key_heads, groups, members;
  std::int64_t key_dim, value_dim;
  std::int64_t rows;  ///< The most that a chunk has.
  std::int64_t padded_key_dim, padded_value_dim, padded_rows;
  TileMultiplier multiply;

  std::int64_t state_floats() const { return key_dim * padded_value_dim; }
  /// One thread if the problem is too small to share.
  int useful_threads(const Context& context) const;
};

/// Consecutive positions of one document.
struct DeltaSpan {
  std::int64_t first, count;
  bool restarts;  ///< The state before them is zero.

  std::int64_t end() const { return first + count; }
};

/// One group's working memory, and the steps that it takes for each chunk.
class DeltaChunk {
 public:
  using PerRow = std::array<float, delta_chunk_length>;

  static std::int64_t scratch_floats(const DeltaSizes& sizes);
  DeltaChunk(const kernels::DeltaRule& rule, const DeltaSizes& problem, std::int64_t group, ScratchCursor& scratch);

  /// The chunk that starts at `first`, or that ends at `end`. Both cut a row at the same places.
  DeltaSpan span_from(std::int64_t first) const;
  DeltaSpan span_until(std::int64_t end) const;

  /// Reads and normalises a chunk's queries and keys.
  void read_keys(const DeltaSpan& chunk);
  /// Sets `key_scores`, and `query_scores` too if `with_queries`.
  void score(bool with_queries);
  /// Reads a member's gates, and sets `beta`, `kept` and `decay`.
  void read_gates(std::int64_t member);
  /// Sets `interference`.
  void weigh_keys();
  /// Sets `mixing`.
  void weigh_queries();
  /// Sets `recalled`, and `errors` to V - kept * K S.
  void recall(std::int64_t member, const PaddedRows& state);
  /// Sets U from `errors`.
  void solve(const PaddedRows& updates) const;
  /// Sets `to` to `decay[last, :] * from`.
  void decay_to_end(const PaddedRows& from, const PaddedRows& to) const;
  /// Moves `state` past the chunk. It overwrites `errors`.
  void advance(const PaddedRows& updates, const PaddedRows& state) const;

  /// The place of row `index` of the chunk among the rows of a view that is laid out like `q`, or like `v`.
  std::int64_t key_row(std::int64_t index) const {
    return (first_token_ + span.first + index) * sizes.key_heads + head_;
  }
  std::int64_t value_row(std::int64_t index, std::int64_t member) const {
    return key_row(index) * sizes.members + member;
  }

  /// `c = a b` or `c += a b`, for the chunk's rows of `a` and `c`.
  void multiply(const PaddedRows& a, std::int64_t depth, const PaddedRows& b, const PaddedRows& c,
                bool accumulate) const;
  /// `c = c * c_factor + a^T b`, for the chunk's rows of `a` and `b`, and `rows` of `c`.
  void add_transposed_product(const PaddedRows& a, std::int64_t rows, const PaddedRows& b, const PaddedRows& c,
                              const float* c_factor = nullptr) const;

  const kernels::DeltaRule& kernel;
  const DeltaSizes& sizes;
  const TileMath& tiles;
  const RowMath& math;

  DeltaSpan span{};
  PaddedRows q, k;                  ///< [rows, key_dim]
  PerRow q_factors{}, k_factors{};  ///< What normalised them.
  PerRow beta{}, kept{};
  PaddedRows key_scores, query_scores;  ///< K K^T and Q K^T.
  PaddedRows decay;                     ///< [rows, rows], and zero above the diagonal.
  PaddedRows interference;              ///< -beta * decay * K K^T; only the part below the diagonal is read.
  PaddedRows mixing;                    ///< decay * Q K^T
  PaddedRows recalled, errors;          ///< [rows, value_dim]; the first is K S.

 private:
  bool starts_document(std::int64_t position) const;
  void read_normalized(const View& view, float gain, const PaddedRows& to, PerRow& factors) const;

  std::int64_t first_token_, head_;
  PaddedRows transposed_keys_;
};

}  // namespace tessera::detail::cpu
