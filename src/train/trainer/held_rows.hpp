#pragma once

#include <cstdint>

#include "tessera/train/trainer.hpp"

namespace tessera::detail {

/// What one rank has read of a batch.
class HeldRows {
 public:
  /// The batch as `data` gives it.
  static HeldRows as_given(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count);
  /// Only the rows that this rank computes on, if the batch is cut into `parts`. `data` must give any range of rows.
  /// Each of its rows is `per_row` sequences.
  static HeldRows own(const TrainingData& data, const Rank& rank, std::int64_t first_row, std::int64_t count,
                      std::int64_t parts, std::int64_t per_row);

  /// Gives the rows a dropout seed, unless they have one.
  void seed_dropout(std::uint64_t seed) { rows_.dropout_seed = rows_.dropout_seed.value_or(seed); }
  /// Pads a rank's share to the longest on any rank, for data whose lengths vary. Every rank must call it.
  void agree_on_length(Rank& rank);
  bool is_as_given() const { return parts_ == 0; }
  /// For adding columns.
  TokenBatch& host_rows() { return rows_; }
  /// Every rank must call it.
  Batch on_mesh(Rank& rank) const;

 private:
  TokenBatch rows_;
  bool is_share_ = false;
  std::int64_t count_ = 0, parts_ = 0;  // Only from `own`.
};

}  // namespace tessera::detail
