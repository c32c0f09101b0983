// The forward pass of flash attention: each tile of queries meets the tiles of keys that it sees, with a running
// softmax.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/attention_tiles.hpp"
#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// The most tiles of queries that share one reading of the keys.
constexpr std::int64_t max_block_tiles = 8;
/// When there are few queries, threads share the keys instead, in spans of this many.
constexpr std::int64_t span_keys = 8 * tile_keys;

/// A tile of queries, and its softmax over the keys so far.
struct RunningTile {
  QueryTile queries;
  PaddedRows sums;  ///< Of values, weighted by `exp(score - largest)`.
  std::array<float, tile_queries> largest, totals;
};

/// Attention of some queries of a group over some of its keys.
class ForwardBlock {
 public:
  static std::int64_t scratch_floats(const AttentionTiles& tiles, std::int64_t block_tiles) {
    return (tile_keys + block_tiles * tile_queries) * (tiles.padded_width + tiles.padded_v_width) +
           tile_queries * (tile_keys + tiles.padded_width);
  }

  ForwardBlock(const AttentionTiles& tiles, const GroupRange& queries, ScratchCursor scratch)
      : tiles_(tiles),
        k_(scratch.take(tile_keys, tiles.padded_width)),
        v_(scratch.take(tile_keys, tiles.padded_v_width)),
        scores_(scratch.take(tile_keys, tile_queries).data),
        count_(ceil_div(queries.count, tile_queries)) {
    const PaddedRows q = scratch.take(tile_queries, tiles.padded_width);
    for (std::int64_t index = 0; index < count_; ++index) {
      RunningTile& tile = running_[index];
      const GroupRange range = queries.part(queries.first + index * tile_queries, tile_queries);
      tile.queries = tiles.prepare(range, q, scratch.take(tiles.padded_width, tile_queries).data);
      tile.sums = scratch.take(tile_queries, tiles.padded_v_width);
      std::fill(tile.sums.data, tile.sums.row(range.count), 0.0F);
      tile.largest.fill(-std::numeric_limits<float>::infinity());
      tile.totals.fill(0);
    }
  }

  /// Takes in up to `tile_keys` keys.
  void attend(const GroupRange& keys) {
    const PaddedRows k = fetch(tiles_.kernel.k, keys, k_), v = fetch(tiles_.kernel.v, keys, v_);
    for (std::int64_t index = 0; index < count_; ++index) {
      RunningTile& tile = running_[index];
      const ScoreTile scores = tiles_.score(tile.queries, keys, k, scores_);
      if (scores.keys == 0) continue;
      std::array<float, tile_queries> corrections;
      tiles_.math.advance_softmax(scores, tile.largest.data(), tile.totals.data(), corrections.data());
      tiles_.multiply({tile.queries.range.count, scores.keys, tiles_.padded_v_width, scores.values, 1, scores.queries,
                       v.data, v.stride, tile.sums.data, tile.sums.stride, true, corrections.data()});
    }
  }

  void finish(const View& out, float* log_sum_exp) const {
    const RowMath& math = row_math();
    for (std::int64_t index = 0; index < count_; ++index) {
      const RunningTile& tile = running_[index];
      tiles_.for_each_query(tile.queries.range, [&](std::int64_t query, std::int64_t row, std::int64_t statistic) {
        const float total = tile.totals[query];
        float* result = place_for_floats(out, row * tiles_.v_width, tile.sums.row(query));
        math.affine(tile.sums.row(query), total == 0 ? 0 : 1 / total, 0, result, tiles_.v_width);
        write_floats(out, row * tiles_.v_width, tiles_.v_width, result);
        log_sum_exp[statistic] = tile.largest[query] + std::log(total);
      });
    }
  }

 private:
  /// Packing keys pays only if several tiles use them.
  PaddedRows fetch(const View& view, const GroupRange& keys, const PaddedRows& buffer) const {
    if (count_ == 1) return tiles_.keys_in_place(view, keys, buffer);
    tiles_.read_keys(view, keys, buffer);
    return buffer;
  }

  const AttentionTiles& tiles_;
  PaddedRows k_, v_;
  float* scores_;
  std::int64_t count_;
  std::array<RunningTile, max_block_tiles> running_;
};

/// Attends to each span of `span_length` keys separately. `out` and `log_sum_exp` hold one result per span.
void attend_by_span(const AttentionTiles& tiles, std::int64_t span_length, const View& out, float* log_sum_exp,
                    const Context& context) {
  const int threads = tiles.useful_threads(context);
  const std::int64_t spans = out.shape[0], query_tiles = ceil_div(tiles.queries, tile_queries);
  // Smaller blocks balance the threads better. Their size has no effect on the result.
  const std::int64_t wanted_blocks = threads == 1 ? 1 : ceil_div(std::int64_t{4} * threads, tiles.groups * spans);
  const std::int64_t block_tiles = std::clamp<std::int64_t>(query_tiles / wanted_blocks, 1, max_block_tiles);
  const std::int64_t blocks = ceil_div(query_tiles, block_tiles), block_queries = block_tiles * tile_queries;
  const std::int64_t first_key = tiles.key_tiles_seen({0, 0, tiles.queries}).first;
  const ThreadScratch scratch(context, ForwardBlock::scratch_floats(tiles, block_tiles));
  for_each_uneven_task(context, threads, blocks * spans * tiles.groups, [&](std::int64_t task, int thread) {
    const std::int64_t group = task % tiles.groups, span = task / tiles.groups % spans;
    const std::int64_t block = blocks - 1 - task / tiles.groups / spans;  // Later queries see more keys.
    const GroupRange queries = GroupRange{group, 0, tiles.queries}.part(block * block_queries, block_queries);
    const GroupRange seen = tiles.key_tiles_seen(queries);
    const std::int64_t span_start = first_key + span * span_length, start = std::max(span_start, seen.first);
    const GroupRange keys = seen.part(start, std::max<std::int64_t>(span_start + span_length - start, 0));
    ForwardBlock state(tiles, queries, ScratchCursor(scratch.of(thread)));
    for (std::int64_t key = keys.first; key < keys.end(); key += tile_keys) state.attend(keys.part(key, tile_keys));
    state.finish(out.at(span), log_sum_exp + span * tiles.groups * tiles.queries);
  });
}

/// Weights each span's result by its share of the softmax.
void merge_spans(const AttentionTiles& tiles, const View& parts, const float* log_totals, const Context& context) {
  const RowMath& math = row_math();
  const std::int64_t spans = parts.shape[0], rows = tiles.groups * tiles.queries, width = tiles.v_width;
  const ThreadScratch scratch(context, spans + width);
  for_each_item(context, tiles.groups, spans * tiles.queries * width, [&](std::int64_t group, int thread) {
    float* shares = scratch.of(thread);
    float* sum = shares + spans;
    tiles.for_each_query({group, 0, tiles.queries}, [&](std::int64_t, std::int64_t row, std::int64_t statistic) {
      for (std::int64_t span = 0; span < spans; ++span) shares[span] = log_totals[span * rows + statistic];
      const float log_total = math.log_sum_exp(shares, spans);
      tiles.kernel.log_sum_exp.data<float>()[statistic] = log_total;
      std::fill_n(sum, width, 0.0F);
      if (log_total != -std::numeric_limits<float>::infinity()) {
        math.softmax(shares, log_total, shares, spans);
        for (std::int64_t span = 0; span < spans; ++span) {
          const float* part = parts.data<float>() + (span * rows + row) * width;
          for (std::int64_t i = 0; i < width; ++i) sum[i] += shares[span] * part[i];
        }
      }
      write_floats(tiles.kernel.out, row * width, width, sum);
    });
  });
}

}  // namespace

void run(const kernels::Attention& kernel, const Context& context) {
  const AttentionTiles tiles(kernel, context);
  if (tiles.queries == 0) return;
  const std::int64_t spans =
      tiles.queries <= 2 * tile_queries ? ceil_div(tiles.key_tiles_seen({0, 0, tiles.queries}).count, span_keys) : 1;
  Dims shape = kernel.out.shape;
  shape.insert(0, std::max<std::int64_t>(spans, 1));
  if (spans <= 1) {
    attend_by_span(tiles, tiles.keys, kernel.out.reshaped(shape), kernel.log_sum_exp.data<float>(), context);
    return;
  }
  const auto memory = context.scratch<float>(element_count(shape));
  const auto log_totals = context.scratch<float>(spans * kernel.log_sum_exp.size());
  const View parts = View::of(memory.get(), DType::float32, shape);
  attend_by_span(tiles, span_keys, parts, log_totals.get(), context);
  merge_spans(tiles, parts, log_totals.get(), context);
}

// One row of a decoding batch is usually too small to share, so each thread takes whole rows.
void run(const kernels::Merged<kernels::Attention>& kernel, const Context& context) {
  double total = 0;
  for (const kernels::Attention& part : kernel.parts) total += part.visible_pairs();
  std::vector<const kernels::Attention*> small;
  for (const kernels::Attention& part : kernel.parts) {
    if (part.visible_pairs() * context.threads > total) {
      run(part, context);
    } else {
      small.push_back(&part);
    }
  }
  Context alone = context;
  alone.threads = 1;
  for_each_uneven_task(context, context.threads, std::ssize(small),
                       [&](std::int64_t task, int /*thread*/) { run(*small[task], alone); });
}

}  // namespace tessera::detail::cpu
