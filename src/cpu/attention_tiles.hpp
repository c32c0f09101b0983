#pragma once
// What both passes of attention share: cutting the problem into tiles, and the scores of one tile.
//
// A group is one KV head of one row of the batch. Its queries are those of all the heads that read it, numbered by
// position and then by head, so that a tile of them spans few positions and shares its keys.

#include <array>
#include <atomic>
#include <cstdint>

#include "cpu/context.hpp"
#include "cpu/padded_rows.hpp"
#include "cpu/tile_multiplier.hpp"
#include "tessera/runtime/kernels.hpp"

namespace tessera::detail::cpu {

inline constexpr std::int64_t tile_queries = 64;
inline constexpr std::int64_t tile_keys = 96;

/// Consecutive queries or keys of one group.
struct GroupRange {
  std::int64_t group, first, count;

  std::int64_t end() const { return first + count; }
  /// At most `limit` items from item `from` of the group.
  GroupRange part(std::int64_t from, std::int64_t limit) const;
};

/// Up to `tile_queries` queries, ready to meet keys.
struct QueryTile {
  GroupRange range;
  std::int64_t padded_count;
  const float* transposed;  ///< [width, padded_count]
  GroupRange keys;          ///< From the first that any of the queries sees to the last.
  std::array<std::int64_t, tile_queries> first_keys;
  std::array<std::int64_t, tile_queries> last_keys;  ///< Negative for a query that sees none.
  std::array<std::int32_t, tile_queries> segments;
};

class AttentionTiles {
 public:
  AttentionTiles(const kernels::Attention& attention, const Context& context);

  const kernels::Attention& kernel;
  const TileMath& math;
  const TileMultiplier multiply;
  const std::int64_t groups, heads_per_group;
  const std::int64_t queries, keys;  ///< In each group.
  const std::int64_t width, v_width;
  const std::int64_t padded_width, padded_v_width;

  /// One thread if the problem is too small to share.
  int useful_threads(const Context& context) const;
  /// From the first key that any of the queries sees to the last, segments aside. There must be a query.
  GroupRange keys_seen(const GroupRange& range) const;
  /// The same from the start of a tile. Tiles of keys start at multiples of `tile_keys`, whichever queries meet them,
  /// so that no sum depends on how the queries are shared among threads.
  GroupRange key_tiles_seen(const GroupRange& range) const;

  /// Calls `body(index in range, row in q, position in log_sum_exp)`.
  template <class Body>
  void for_each_query(const GroupRange& range, const Body& body) const {
    const std::int64_t length = kernel.q.shape[1], heads = kernel.q.shape[2], kv_heads = kernel.k.shape[2];
    const std::int64_t batch = range.group / kv_heads, first_head = range.group % kv_heads * heads_per_group;
    std::int64_t position = range.first / heads_per_group, member = range.first % heads_per_group;
    for (std::int64_t index = 0; index < range.count; ++index) {
      const std::int64_t head = first_head + member;
      body(index, (batch * length + position) * heads + head, (batch * heads + head) * length + position);
      if (++member == heads_per_group) {
        member = 0;
        ++position;
      }
    }
  }

  /// Move rows of a view that is laid out like `q`.
  void read_queries(const View& view, const GroupRange& range, const PaddedRows& rows) const;
  void write_queries(const PaddedRows& rows, const GroupRange& range, const View& view) const;
  /// Move rows of a view that is laid out like `k`.
  void read_keys(const View& view, const GroupRange& range, const PaddedRows& rows) const;
  void write_keys(const PaddedRows& rows, const GroupRange& range, const View& view) const;
  /// The rows where they are, if the view holds float32 that needs no padding, and else read into `buffer`.
  PaddedRows keys_in_place(const View& view, const GroupRange& range, const PaddedRows& buffer) const;

  /// Writes `count` rows of `length` as the columns of `to`, followed by zeros up to a whole number of vectors.
  void transpose(const PaddedRows& rows, std::int64_t count, std::int64_t length, float* to) const;
  /// Reads queries into `rows`, and transposes them into `transposed`.
  QueryTile prepare(const GroupRange& range, const PaddedRows& rows, float* transposed) const;
  /// Scores, in `values`, against the keys `k` of `range`. Hidden ones are minus infinity or left off the end.
  ScoreTile score(const QueryTile& tile, const GroupRange& range, const PaddedRows& k, float* values) const;

 private:
  /// Calls `body(stored, packed)` with each head's tile of `view` and of `rows`.
  template <class Body>
  void for_each_head(const View& view, const GroupRange& range, const PaddedRows& rows, const Body& body) const;
  const std::int32_t* segments_of(std::int64_t group) const;

  std::atomic<std::int64_t>* visits_;
};

}  // namespace tessera::detail::cpu
