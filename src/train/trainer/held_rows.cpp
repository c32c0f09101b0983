#include "train/trainer/held_rows.hpp"

#include <algorithm>
#include <array>

#include "runtime/rounding.hpp"

namespace tessera::detail {
namespace {

constexpr std::array padded_columns{std::pair{&TokenBatch::inputs, 0}, std::pair{&TokenBatch::targets, ignored_target},
                                    std::pair{&TokenBatch::segments, 0}};

/// Pads every sequence to at least `length`.
void lengthen(TokenBatch& batch, std::int64_t length) {
  if (length <= batch.length) return;
  const auto pad = [&]<class T>(std::vector<T>& column, T padding) {
    if (column.empty()) return;
    std::vector<T> longer(batch.rows * length, padding);
    for (std::int64_t row = 0; row < batch.rows; ++row)
      std::copy_n(column.begin() + row * batch.length, batch.length, longer.begin() + row * length);
    column = std::move(longer);
  };
  for (const auto& [column, padding] : padded_columns) pad(batch.*column, padding);
  pad(batch.positions, 0);
  pad(batch.weights, 0.0F);
  for (auto& [name, column] : batch.token_values) pad(column, 0.0F);
  batch.length = length;
}

}  // namespace

HeldRows HeldRows::as_given(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count) {
  HeldRows held;
  held.rows_ = data.read(rank, first_row, count);
  held.is_share_ = data.local;
  return held;
}

HeldRows HeldRows::own(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count,
                       std::int64_t parts, std::int64_t per_row) {
  const Layout layout = Layout().with_dim("batch", Batch::default_row_axes);
  const auto shard = [&](int index, std::int64_t rows) {
    return shard_of(rank.mesh(), index, layout, {uneven(rows * per_row)});
  };
  const std::int64_t widest = ceil_div(shard(0, ceil_div(count, parts)).extents[0], per_row) * per_row;
  HeldRows held;
  held.count_ = count * per_row;
  held.parts_ = parts;
  TokenBatch& all = held.rows_;
  all.rows_per_example = per_row;
  // A rank may have no row at all, and must still know the columns.
  const TokenBatch sample =
      shard(rank.index(), ceil_div(count, parts)).extents[0] == 0 ? data.read(rank, first_row, 1) : TokenBatch();
  bool has_segments = !sample.segments.empty();
  for (std::int64_t i = 0; i < parts; ++i) {
    const std::int64_t first = count * i / parts;
    const Box own = shard(rank.index(), count * (i + 1) / parts - first);
    // A shard may start or end between the two sequences of a pair.
    const std::int64_t kept = own.extents[0], skipped = kept > 0 ? own.origin[0] % per_row : 0;
    TokenBatch part = data.read(rank, first_row + first + own.origin[0] / per_row, ceil_div(skipped + kept, per_row));
    lengthen(all, part.length);
    lengthen(part, all.length);
    all.rows += widest;
    all.contents = part.contents;
    if (part.contents != TokenBatch::Contents::ids) continue;
    has_segments |= !part.segments.empty();
    for (const auto& [column, padding] : padded_columns) {
      if (const auto& from = part.*column; !from.empty()) {
        const auto start = from.begin() + skipped * all.length;
        (all.*column).insert((all.*column).end(), start, start + kept * all.length);
      }
      (all.*column).resize(all.rows * all.length, padding);
    }
  }
  if (!has_segments) all.segments.clear();
  return held;
}

void HeldRows::agree_on_length(Rank& rank) {
  if (is_as_given() && !is_share_) return;
  Device& device = rank.device();
  const Array own = device.upload<std::int32_t>(std::array{static_cast<std::int32_t>(rows_.length)}, {1});
  const Array longest = rank.communicator().all_reduce(own, Batch::default_row_axes, Reduction::max).wait();
  if (device.holds_values()) lengthen(rows_, device.download<std::int32_t>(longest)[0]);
}

Batch HeldRows::on_mesh(Rank& rank) const {
  if (parts_ > 0) return {trusted, rank, rows_, count_, parts_};
  return is_share_ ? Batch::from_local(rank, rows_) : Batch(rank, rows_);
}

}  // namespace tessera::detail
