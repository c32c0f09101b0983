#include "cpu/attention_tiles.hpp"

#include <algorithm>
#include <span>

#include "cpu/parallel.hpp"
#include "cpu/tiles.hpp"

namespace tessera::detail::cpu {
namespace {

/// `count` rows of the last dimension of `view`, `step` apart.
Tile rows_in(const View& view, std::int64_t first, std::int64_t count, std::int64_t step) {
  const std::int64_t width = view.shape[3];
  return {view.data() + first * width * size_of(view.dtype), view.dtype, count, width, step * width, 1};
}

Tile keys_in(const View& view, const GroupRange& range) {
  const std::int64_t length = view.shape[1], heads = view.shape[2];
  return rows_in(view, (range.group / heads * length + range.first) * heads + range.group % heads, range.count, heads);
}

Tile shaped_like(const Tile& other, const PaddedRows& rows) {
  return {reinterpret_cast<std::byte*>(rows.data), DType::float32, other.rows, other.columns, rows.stride, 1};
}

/// Padding never reaches a result, but stale subnormals in it would slow the arithmetic down.
void clear_padding(const PaddedRows& rows, std::int64_t count, std::int64_t width) {
  if (width == rows.stride) return;
  for (std::int64_t index = 0; index < count; ++index) std::fill(rows.row(index) + width, rows.row(index + 1), 0.0F);
}

}  // namespace

GroupRange GroupRange::part(std::int64_t from, std::int64_t limit) const {
  return {group, from, std::clamp<std::int64_t>(end() - from, 0, limit)};
}

AttentionTiles::AttentionTiles(const kernels::Attention& attention, const Context& context)
    : kernel(attention),
      math(tile_math()),
      multiply(context, {&kernel.q, &kernel.k, &kernel.v}),
      groups(kernel.k.shape[0] * kernel.k.shape[2]),
      heads_per_group(groups == 0 ? 0 : kernel.q.shape[2] / kernel.k.shape[2]),
      queries(kernel.q.shape[1] * heads_per_group),
      keys(kernel.k.shape[1]),
      width(kernel.k.shape[3]),
      v_width(kernel.v.shape[3]),
      padded_width(round_up(width, math.lanes)),
      padded_v_width(round_up(v_width, math.lanes)),
      visits_(context.attention_tiles) {}

int AttentionTiles::useful_threads(const Context& context) const {
  const std::int64_t seen =
      std::min(keys_seen({0, 0, queries}).count, kernel.keys_before + kernel.keys_after + tile_keys);
  const std::int64_t vector_products = groups * ceil_div(queries, math.lanes) * seen * (width + v_width);
  return vector_products > 2 * task_elements ? context.threads : 1;
}

GroupRange AttentionTiles::keys_seen(const GroupRange& range) const {
  const std::int64_t first = kernel.first_key(range.first / heads_per_group);
  return {range.group, first, kernel.end_key((range.end() - 1) / heads_per_group) - first};
}

GroupRange AttentionTiles::key_tiles_seen(const GroupRange& range) const {
  const GroupRange seen = keys_seen(range);
  const std::int64_t first = seen.first / tile_keys * tile_keys;
  return {range.group, first, seen.end() - first};
}

template <class Body>
void AttentionTiles::for_each_head(const View& view, const GroupRange& range, const PaddedRows& rows,
                                   const Body& body) const {
  for_each_query(range.part(range.first, heads_per_group), [&](std::int64_t index, std::int64_t row, std::int64_t) {
    const Tile stored = rows_in(view, row, ceil_div(range.count - index, heads_per_group), view.shape[2]);
    body(stored, shaped_like(stored, {rows.row(index), rows.stride * heads_per_group}));
  });
}

void AttentionTiles::read_queries(const View& view, const GroupRange& range, const PaddedRows& rows) const {
  for_each_head(view, range, rows, [](const Tile& stored, const Tile& packed) { copy_tile(stored, packed); });
  clear_padding(rows, range.count, view.shape[3]);
}

void AttentionTiles::write_queries(const PaddedRows& rows, const GroupRange& range, const View& view) const {
  for_each_head(view, range, rows, [](const Tile& stored, const Tile& packed) { copy_tile(packed, stored); });
}

void AttentionTiles::read_keys(const View& view, const GroupRange& range, const PaddedRows& rows) const {
  const Tile stored = keys_in(view, range);
  copy_tile(stored, shaped_like(stored, rows));
  clear_padding(rows, range.count, view.shape[3]);
}

void AttentionTiles::write_keys(const PaddedRows& rows, const GroupRange& range, const View& view) const {
  const Tile stored = keys_in(view, range);
  copy_tile(shaped_like(stored, rows), stored);
}

PaddedRows AttentionTiles::keys_in_place(const View& view, const GroupRange& range, const PaddedRows& buffer) const {
  if (view.dtype == DType::float32 && view.shape[3] == buffer.stride) {
    const Tile stored = keys_in(view, range);
    return {reinterpret_cast<float*>(stored.data), stored.row_stride};
  }
  read_keys(view, range, buffer);
  return buffer;
}

void AttentionTiles::transpose(const PaddedRows& rows, std::int64_t count, std::int64_t length, float* to) const {
  const PaddedRows columns{to, round_up(count, math.lanes)};
  math.transpose(rows.data, rows.stride, to, columns.stride, count, length);
  clear_padding(columns, length, count);
}

const std::int32_t* AttentionTiles::segments_of(std::int64_t group) const {
  return kernel.segments ? kernel.segments->data<std::int32_t>() + group / kernel.k.shape[2] * keys : nullptr;
}

QueryTile AttentionTiles::prepare(const GroupRange& range, const PaddedRows& rows, float* transposed) const {
  QueryTile tile{range, round_up(range.count, math.lanes), transposed, keys_seen(range), {}, {}, {}};
  read_queries(kernel.q, range, rows);
  transpose(rows, range.count, width, transposed);
  const std::int32_t* key_segments = segments_of(range.group);
  const std::int64_t row_start = range.group / kernel.k.shape[2] * kernel.q.shape[1], key_count = kernel.key_count();
  for (std::int64_t index = 0; index < tile.padded_count; ++index) {
    const std::int64_t position = std::min(range.first + index, range.end() - 1) / heads_per_group;
    const std::int64_t own_key = kernel.first_query + position;
    tile.first_keys[index] = own_key - kernel.keys_before;
    tile.last_keys[index] = own_key + kernel.keys_after;
    if (key_segments == nullptr) continue;
    if (kernel.query_segments) {
      tile.segments[index] = kernel.query_segments->data<std::int32_t>()[row_start + position];
    } else if (own_key >= 0 && own_key < key_count) {
      tile.segments[index] = key_segments[own_key];
    } else {
      tile.last_keys[index] = -1;
    }
  }
  return tile;
}

ScoreTile AttentionTiles::score(const QueryTile& tile, const GroupRange& range, const PaddedRows& k,
                                float* values) const {
  if (visits_ != nullptr) ++*visits_;
  const ScoreTile nothing{values, 0, tile.padded_count};
  const ScoreTile scores{values, std::min(range.end(), tile.keys.end()) - range.first, tile.padded_count};
  if (scores.keys <= 0 || range.first + scores.keys <= tile.keys.first) return nothing;

  const std::int32_t* key_segments = segments_of(range.group);
  if (key_segments != nullptr) {
    key_segments += range.first;
    const auto of_keys = std::ranges::minmax(std::span(key_segments, scores.keys));
    const auto of_queries = std::ranges::minmax(std::span(tile.segments.data(), tile.range.count));
    if (of_keys.max < of_queries.min || of_keys.min > of_queries.max) return nothing;
    if (of_keys.min == of_queries.max && of_keys.max == of_queries.min) key_segments = nullptr;  // All are equal.
  }

  TileProduct product{scores.keys, width,           scores.queries, k.data, k.stride,
                      1,           tile.transposed, scores.queries, values, scores.queries};
  product.gain = kernel.scale;
  multiply(product);
  if (kernel.soft_cap != 0) math.soft_cap(scores, kernel.soft_cap);

  const auto within_tile = [&](const std::array<std::int64_t, tile_queries>& limits) {
    std::array<std::int32_t, tile_queries> relative;
    std::ranges::transform(limits, relative.begin(), [&](std::int64_t key) {
      return static_cast<std::int32_t>(std::clamp<std::int64_t>(key - range.first, -1, scores.keys));
    });
    return relative;
  };
  const std::int64_t last_query = tile.range.count - 1;
  const std::int64_t earliest_end = std::min(tile.last_keys[0], tile.last_keys[last_query]) + 1;
  if (key_segments != nullptr || earliest_end < range.first + scores.keys)
    math.hide(scores, within_tile(tile.last_keys).data(), key_segments, tile.segments.data());
  if (tile.first_keys[last_query] > range.first) math.hide_before(scores, within_tile(tile.first_keys).data());
  return scores;
}

}  // namespace tessera::detail::cpu
