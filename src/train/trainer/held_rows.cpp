#include "train/trainer/held_rows.hpp"

#include "runtime/rounding.hpp"

namespace tessera::detail {

HeldRows HeldRows::as_given(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count) {
  HeldRows held;
  held.rows_ = data.read(rank, first_row, count);
  held.is_share_ = data.local;
  return held;
}

HeldRows HeldRows::own(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count,
                       std::int64_t parts) {
  const Layout layout = Layout().with_dim("batch", Batch::default_row_axes);
  const auto shard = [&](int index, std::int64_t rows) { return shard_of(rank.mesh(), index, layout, {uneven(rows)}); };
  const std::int64_t widest = shard(0, ceil_div(count, parts)).extents[0];
  HeldRows held;
  held.count_ = count;
  held.parts_ = parts;
  TokenBatch& all = held.rows_;
  // A rank may have no row at all, and must still know the columns.
  const TokenBatch sample =
      shard(rank.index(), ceil_div(count, parts)).extents[0] == 0 ? data.read(rank, first_row, 1) : TokenBatch();
  bool has_segments = !sample.segments.empty();
  for (std::int64_t i = 0; i < parts; ++i) {
    const std::int64_t first = count * i / parts;
    const Box own = shard(rank.index(), count * (i + 1) / parts - first);
    const TokenBatch part = data.read(rank, first_row + first + own.origin[0], own.extents[0]);
    all.rows += widest;
    all.length = part.length;
    all.contents = part.contents;
    if (part.contents != TokenBatch::Contents::ids) continue;
    has_segments |= !part.segments.empty();
    const auto append = [&](std::vector<std::int32_t> TokenBatch::* column, std::int32_t padding) {
      (all.*column).insert((all.*column).end(), (part.*column).begin(), (part.*column).end());
      (all.*column).resize(all.rows * all.length, padding);
    };
    append(&TokenBatch::inputs, 0);
    append(&TokenBatch::targets, ignored_target);
    append(&TokenBatch::segments, 0);
  }
  if (!has_segments) all.segments.clear();
  return held;
}

Batch HeldRows::on_mesh(Rank& rank) const {
  if (parts_ > 0) return {trusted, rank, rows_, count_, parts_};
  return is_share_ ? Batch::from_local(rank, rows_) : Batch(rank, rows_);
}

}  // namespace tessera::detail
