#include "cuda/attention/tiles.hpp"

#include <algorithm>
#include <vector>

#include "cuda/attention/softmax.hpp"
#include "cuda/gemm/operands.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

/// One row of the batch.
class RowTiles {
 public:
  RowTiles(const kernels::Attention& attention, std::int64_t row, const Context& context)
      : attention_(attention), context_(context), row_(row), first_key_(attention.first_key(0)) {
    const auto is_narrow = [](const View& x) { return x.dtype == DType::bfloat16; };
    dtype_ =
        is_narrow(attention.q) && is_narrow(attention.k) && is_narrow(attention.v) ? DType::bfloat16 : DType::float32;
    const std::int64_t seen = attention.end_key(attention.q.shape[1] - 1) - first_key_;
    keys = with_aligned_rows({by_kv_head(attention.k).slice(1, first_key_, seen)}, dtype_, context);
    values = with_aligned_rows({by_kv_head(attention.v).slice(1, first_key_, seen)}, dtype_, context);
  }

  /// [kv_heads, keys, width], without those that no query sees.
  Staged keys, values;

  /// The rows of `keys` or `values` that a tile sees.
  View seen_by(const QueryTile& tile, const Staged& rows) const {
    return rows.values.slice(1, tile.first_key - first_key_, tile.keys);
  }

  /// A tile has a bounded number of queries, so its scores grow only with the keys that they see.
  std::vector<QueryTile> tiles() const {
    constexpr std::int64_t scores_at_once = std::int64_t{1} << 26, most_queries = 512;
    const std::int64_t most_keys =
        std::min(keys.values.shape[1], attention_.keys_before + attention_.keys_after + most_queries);
    const std::int64_t length = attention_.q.shape[1], per_query = attention_.q.shape[2] * most_keys;
    const std::int64_t step = std::clamp<std::int64_t>(scores_at_once / (per_query + 1) / 64 * 64, 64, most_queries);
    std::vector<QueryTile> all;
    for (std::int64_t first = 0; first < length; first += step) {
      const std::int64_t count = std::min(step, length - first), first_key = attention_.first_key(first);
      all.push_back({row_, first, count, first_key, attention_.end_key(first + count - 1) - first_key});
    }
    return all;
  }

  /// This row of a view that is shaped like the keys, as [kv_heads, kv_length, width].
  View by_kv_head(const View& x) const {
    View heads = x.at(row_);
    std::swap(heads.shape[0], heads.shape[1]);
    std::swap(heads.strides[0], heads.strides[1]);
    return heads;
  }

  /// A tile's lines of a view that is shaped like the queries.
  Staged gather(const View& x, const QueryTile& tile) const {
    Staged lines = room(dtype_, tile, x.shape[3]);
    run(kernels::Copy{part_of(x, tile), unfolded(lines.values, tile)}, context_);
    return lines;
  }

  /// Writes `a b^T` to a tile's lines of such a view.
  void multiply_into(const View& x, const QueryTile& tile, const View& a, const View& b) const {
    const Staged lines = room(DType::float32, tile, x.shape[3]);
    multiply({{a}, {b}, lines.values}, context_);
    run(kernels::Copy{unfolded(lines.values, tile), part_of(x, tile)}, context_);
  }

  /// Each line's products with the tile's keys or values, in float32.
  Staged score(const Staged& lines, const Staged& others, const QueryTile& tile) const {
    Staged scores = room(DType::float32, tile, tile.keys);
    multiply({{lines.values}, {seen_by(tile, others)}, scores.values}, context_);
    return scores;
  }

  /// Where what is made from `scores` goes, for the next product.
  Staged successor(const Staged& scores, const QueryTile& tile) const {
    return dtype_ == DType::float32 ? scores : room(dtype_, tile, tile.keys);
  }

 private:
  std::int64_t kv_heads() const { return attention_.k.shape[2]; }
  std::int64_t members() const { return attention_.q.shape[2] / kv_heads(); }

  /// A float32 matrix and a bfloat16 one of the same shape get the same strides.
  Staged room(DType dtype, const QueryTile& tile, std::int64_t width) const {
    const Array lines = context_.device.empty(dtype, {kv_heads(), tile.count * members(), round_up(width, 8)});
    return {lines.view().slice(2, 0, width), lines};
  }

  /// `part_of` and `unfolded` give [kv_heads, positions, members, width].
  View part_of(const View& x, const QueryTile& tile) const {
    View part = x.at(row_).slice(0, tile.first, tile.count);
    const std::int64_t width = part.shape[2];
    part.shape = {kv_heads(), tile.count, members(), width};
    part.strides = {members() * width, part.strides[0], width, 1};
    return part;
  }
  View unfolded(View lines, const QueryTile& tile) const {
    lines.shape = {kv_heads(), tile.count, members(), lines.shape[2]};
    lines.strides = {lines.strides[0], members() * lines.strides[1], lines.strides[1], 1};
    return lines;
  }

  const kernels::Attention& attention_;
  const Context& context_;
  std::int64_t row_, first_key_;
  DType dtype_;
};

}  // namespace

void attend_in_tiles(const kernels::Attention& kernel, const Context& context) {
  for (std::int64_t row = 0; row < kernel.q.shape[0]; ++row) {
    const RowTiles all(kernel, row, context);
    for (const QueryTile& tile : all.tiles()) {
      const Staged scores = all.score(all.gather(kernel.q, tile), all.keys, tile);
      const Staged probabilities = all.successor(scores, tile);
      softmax(kernel, tile, scores.values, probabilities.values, context);
      all.multiply_into(kernel.out, tile, probabilities.values, all.seen_by(tile, all.values).transposed());
    }
  }
}

void attend_in_tiles(const kernels::AttentionGradient& kernel, const Context& context) {
  const kernels::Attention& forward = kernel.forward;
  for (std::int64_t row = 0; row < forward.q.shape[0]; ++row) {
    const RowTiles all(forward, row, context);
    const Staged dk = aligned_room(DType::float32, all.by_kv_head(kernel.dk).shape, context);
    const Staged dv = aligned_room(DType::float32, all.by_kv_head(kernel.dv).shape, context);
    for (const Staged* sums : {&dk, &dv}) run(kernels::Fill{sums->room.view(), 0}, context);
    for (const QueryTile& tile : all.tiles()) {
      const Staged q = all.gather(forward.q, tile), grad = all.gather(kernel.grad, tile);
      const Staged scores = all.score(q, all.keys, tile), dprobabilities = all.score(grad, all.values, tile);
      const Staged probabilities = all.successor(scores, tile), dscores = all.successor(dprobabilities, tile);
      softmax_gradient(kernel, tile, scores.values, dprobabilities.values, probabilities.values, dscores.values,
                       context);
      const auto add_to = [&](const Staged& sums, const Staged& weights, const Staged& lines) {
        multiply({{weights.values.transposed()},
                  {lines.values.transposed()},
                  sums.values.slice(1, tile.first_key, tile.keys),
                  true},
                 context);
      };
      add_to(dv, probabilities, grad);
      add_to(dk, dscores, q);
      all.multiply_into(kernel.dq, tile, dscores.values, all.seen_by(tile, all.keys).transposed());
    }
    run(kernels::Copy{dk.values, all.by_kv_head(kernel.dk)}, context);
    run(kernels::Copy{dv.values, all.by_kv_head(kernel.dv)}, context);
  }
}

}  // namespace tessera::detail::cuda
