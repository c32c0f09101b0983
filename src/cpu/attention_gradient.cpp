// The backward pass of flash attention, which recomputes the probabilities tile by tile.
//
// Each group's scores are cut into a grid of blocks. Blocks on one diagonal share neither queries nor keys, so threads
// take a diagonal at a time. However fine the grid, a query meets the tiles of keys from last to first and a key meets
// the tiles of queries from first to last: the sums do not depend on the number of threads. Blocks in which no query
// sees a key are left out.

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "cpu/attention_tiles.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/row_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// Keeps a block's keys, values and their gradients near the second-level cache.
constexpr std::int64_t max_block_key_tiles = 8;

/// Where sums rest between blocks.
struct Gradients {
  View dq, dk, dv;
};

/// The terms of the gradients that come from some keys of a group.
class BackwardBlock {
 public:
  static std::int64_t scratch_floats(const AttentionTiles& tiles, std::int64_t keys) {
    return (2 * keys + 3 * tile_queries) * (tiles.padded_width + tiles.padded_v_width) + 2 * tile_keys * tile_queries;
  }

  BackwardBlock(const AttentionTiles& tiles, const View& grad, const Gradients& sums, const GroupRange& keys,
                ScratchCursor scratch)
      : tiles_(tiles),
        grad_view_(grad),
        sums_(sums),
        keys_(keys),
        k_(scratch.take(keys.count, tiles.padded_width)),
        dk_(scratch.take(keys.count, tiles.padded_width)),
        v_(scratch.take(keys.count, tiles.padded_v_width)),
        dv_(scratch.take(keys.count, tiles.padded_v_width)),
        q_(scratch.take(tile_queries, tiles.padded_width)),
        dq_(scratch.take(tile_queries, tiles.padded_width)),
        out_(scratch.take(tile_queries, tiles.padded_v_width)),
        grad_(scratch.take(tile_queries, tiles.padded_v_width)),
        q_transposed_(scratch.take(tiles.padded_width, tile_queries).data),
        grad_transposed_(scratch.take(tiles.padded_v_width, tile_queries).data),
        scores_(scratch.take(tile_keys, tile_queries).data),
        score_grads_(scratch.take(tile_keys, tile_queries).data) {}

  /// Adds the terms of `queries`. The first block to reach a sum starts it.
  void add(const GroupRange& queries, bool starts_dq, bool starts_dk) {
    tiles_.read_keys(tiles_.kernel.k, keys_, k_);
    tiles_.read_keys(tiles_.kernel.v, keys_, v_);
    if (starts_dk) {
      std::fill(dk_.data, dk_.row(keys_.count), 0.0F);
      std::fill(dv_.data, dv_.row(keys_.count), 0.0F);
    } else {
      tiles_.read_keys(sums_.dk, keys_, dk_);
      tiles_.read_keys(sums_.dv, keys_, dv_);
    }
    for (std::int64_t query = queries.first; query < queries.end(); query += tile_queries) {
      const GroupRange range = queries.part(query, tile_queries);
      const GroupRange seen = tiles_.keys_seen(range);
      const bool meets = seen.end() > keys_.first && seen.first < keys_.end();
      if (!meets && !starts_dq) continue;
      if (starts_dq) {
        std::fill(dq_.data, dq_.row(range.count), 0.0F);
      } else {
        tiles_.read_queries(sums_.dq, range, dq_);
      }
      if (meets) add_query_tile(range);
      tiles_.write_queries(dq_, range, sums_.dq);
    }
    tiles_.write_keys(dk_, keys_, sums_.dk);
    tiles_.write_keys(dv_, keys_, sums_.dv);
  }

 private:
  void add_query_tile(const GroupRange& range) {
    const QueryTile tile = tiles_.prepare(range, q_, q_transposed_);
    tiles_.read_queries(tiles_.kernel.out, range, out_);
    tiles_.read_queries(grad_view_, range, grad_);
    tiles_.transpose(grad_, range.count, tiles_.v_width, grad_transposed_);
    const RowMath& math = row_math();
    tiles_.for_each_query(range, [&](std::int64_t query, std::int64_t, std::int64_t statistic) {
      log_totals_[query] = tiles_.kernel.log_sum_exp.data<float>()[statistic];
      mean_grads_[query] = static_cast<float>(math.dot(out_.row(query), grad_.row(query), tiles_.padded_v_width));
    });
    const std::int64_t first = std::max<std::int64_t>(tile.keys.first - keys_.first, 0) / tile_keys;
    const std::int64_t end = ceil_div(std::min(tile.keys.end(), keys_.end()) - keys_.first, tile_keys);
    for (std::int64_t index = end; index-- > first;) add_tile_pair(tile, index * tile_keys);
  }

  /// `key` counts from the block's first.
  void add_tile_pair(const QueryTile& tile, std::int64_t key) {
    const PaddedRows k{k_.row(key), k_.stride};
    const ScoreTile scores = tiles_.score(tile, keys_.part(keys_.first + key, tile_keys), k, scores_);
    if (scores.keys == 0) return;
    const std::int64_t keys = scores.keys, queries = tile.range.count, stride = scores.queries;
    const std::int64_t width = tiles_.padded_width, v_width = tiles_.padded_v_width;
    tiles_.multiply(
        {keys, tiles_.v_width, stride, v_.row(key), v_width, 1, grad_transposed_, stride, score_grads_, stride});
    tiles_.math.softmax_gradient(scores, score_grads_, log_totals_.data(), mean_grads_.data(), tiles_.kernel.scale,
                                 tiles_.kernel.soft_cap);
    tiles_.multiply({keys, queries, v_width, scores_, stride, 1, grad_.data, v_width, dv_.row(key), v_width, true});
    tiles_.multiply({keys, queries, width, score_grads_, stride, 1, q_.data, width, dk_.row(key), width, true});
    tiles_.multiply({queries, keys, width, score_grads_, 1, stride, k.data, width, dq_.data, width, true});
  }

  const AttentionTiles& tiles_;
  const View& grad_view_;
  const Gradients& sums_;
  GroupRange keys_;
  PaddedRows k_, dk_, v_, dv_;
  PaddedRows q_, dq_, out_, grad_;
  float *q_transposed_, *grad_transposed_, *scores_, *score_grads_;
  std::array<float, tile_queries> log_totals_{}, mean_grads_{};
};

/// How a group's scores are cut into blocks of whole tiles.
struct Grid {
  std::int64_t block_queries, block_keys;
  std::int64_t query_blocks, key_blocks;
};

Grid choose_grid(const AttentionTiles& tiles, int threads) {
  // Whole groups are cheapest. Failing that, diagonals need several blocks per thread, since they shrink to one.
  const bool groups_suffice = tiles.groups % threads == 0 || tiles.groups >= std::int64_t{4} * threads;
  const std::int64_t cuts = groups_suffice ? 1 : ceil_div(std::int64_t{8} * threads, tiles.groups);
  const std::int64_t block_keys = tile_keys * std::min(ceil_div(tiles.keys, cuts * tile_keys), max_block_key_tiles);
  // As many positions as keys if possible, so that the blocks of a diagonal cost the same.
  const std::int64_t square = std::min(block_keys * tiles.heads_per_group, tiles.queries);
  const bool square_suffices = ceil_div(tiles.queries, square) >= std::min(cuts, ceil_div(tiles.keys, block_keys));
  const std::int64_t block_queries = round_up(square_suffices ? square : ceil_div(tiles.queries, cuts), tile_queries);
  return {block_queries, block_keys, ceil_div(tiles.queries, block_queries), ceil_div(tiles.keys, block_keys)};
}

/// A block of the grid, and whether it is the first to reach its queries' sums and its keys'.
struct GridBlock {
  std::int64_t queries, keys;
  bool starts_dq, starts_dk;

  std::int64_t diagonal() const { return queries - keys; }
};

/// The blocks in which a query may see a key, by diagonal. Every row and column has one, which starts its sums.
std::vector<GridBlock> blocks_to_visit(const AttentionTiles& tiles, const Grid& grid) {
  std::vector<GridBlock> blocks;
  std::int64_t started = 0;  // Columns before this one have a block.
  for (std::int64_t row = 0; row < grid.query_blocks; ++row) {
    const GroupRange seen =
        tiles.keys_seen(GroupRange{0, 0, tiles.queries}.part(row * grid.block_queries, grid.block_queries));
    const std::int64_t first = std::min({seen.first / grid.block_keys, started, grid.key_blocks - 1});
    const std::int64_t end =
        row + 1 == grid.query_blocks ? grid.key_blocks : std::max(first + 1, ceil_div(seen.end(), grid.block_keys));
    for (std::int64_t column = first; column < end; ++column)
      blocks.push_back({row, column, column + 1 == end, column >= started});
    started = std::max(started, end);
  }
  std::ranges::sort(blocks, {}, [](const GridBlock& block) { return std::pair(block.diagonal(), block.queries); });
  return blocks;
}

/// Float32 room for a gradient that is summed over several blocks, so that it is rounded only once.
class WideSum {
 public:
  WideSum(const View& result, std::int64_t blocks, const Context& context) : result_(result), view_(result) {
    if (blocks == 1 || result.dtype == DType::float32) return;
    memory_ = context.scratch<float>(result.size());
    view_ = View::of(memory_.get(), DType::float32, result.shape);
  }

  const View& view() const { return view_; }
  void finish(const Context& context) const {
    if (memory_) run(kernels::Copy{view_, result_}, context);
  }

 private:
  View result_, view_;
  std::shared_ptr<float> memory_;
};

}  // namespace

void run(const kernels::AttentionGradient& kernel, const Context& context) {
  const AttentionTiles tiles(kernel.forward, context);
  if (tiles.queries == 0 || tiles.keys == 0) {
    for (const View* gradient : {&kernel.dq, &kernel.dk, &kernel.dv}) run(kernels::Fill{*gradient, 0}, context);
    return;
  }
  const int threads = tiles.useful_threads(context);
  const Grid grid = choose_grid(tiles, threads);
  const WideSum dq(kernel.dq, grid.key_blocks, context);
  const WideSum dk(kernel.dk, grid.query_blocks, context), dv(kernel.dv, grid.query_blocks, context);
  const Gradients sums{dq.view(), dk.view(), dv.view()};
  const ThreadScratch scratch(context, BackwardBlock::scratch_floats(tiles, grid.block_keys));
  const std::vector<GridBlock> blocks = blocks_to_visit(tiles, grid);
  for (auto next = blocks.begin(); next != blocks.end();) {
    const auto end = std::ranges::upper_bound(next, blocks.end(), next->diagonal(), {}, &GridBlock::diagonal);
    const std::span<const GridBlock> diagonal(std::exchange(next, end), end);
    for_each_uneven_task(context, threads, std::ssize(diagonal) * tiles.groups, [&](std::int64_t task, int thread) {
      const std::int64_t group = task % tiles.groups;
      const GridBlock& block = diagonal[task / tiles.groups];
      const GroupRange all_queries{group, 0, tiles.queries}, all_keys{group, 0, tiles.keys};
      const GroupRange keys = all_keys.part(block.keys * grid.block_keys, grid.block_keys);
      BackwardBlock(tiles, kernel.grad, sums, keys, ScratchCursor(scratch.of(thread)))
          .add(all_queries.part(block.queries * grid.block_queries, grid.block_queries), block.starts_dq,
               block.starts_dk);
    });
  }
  for (const WideSum* sum : {&dq, &dk, &dv}) sum->finish(context);
}

}  // namespace tessera::detail::cpu
