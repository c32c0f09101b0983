#pragma once
// A batch of sequences on a mesh: what models and objectives read.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/runtime/token_batch.hpp"
#include "tessera/tensor/sharded_tensor.hpp"

namespace tessera {

/// Which part of each batch a rank's data loader reads. Ranks with the same index read the same rows.
struct RowShare {
  int index = 0;  ///< From 0 to below `count`. The shares follow each other in this order.
  int count = 1;  ///< The number of different shares: PyTorch's data-parallel world size.
};

/// One rank's handle to a batch. It is immutable and cheap to copy.
///
/// The rows stay on the host until a column is asked for. That gives a tensor in the layout that the caller names, such
/// as `batch.ids<InUse<Rules, "batch length">>()`, and uploads only this rank's rows.
class Batch {
 public:
  /// The mesh axes over which `DefaultRules` splits rows.
  static constexpr Axes default_row_axes = InUse<DefaultRules, "batch">::layout.splitting();

  /// Every rank passes all the rows. Any number of them fits any mesh, and nothing is communicated.
  Batch(Rank& rank, TokenBatch rows);

  /// Each rank passes only its own share of the rows, and all shares have the same shape. Every rank must call it: it
  /// sums the counts of targets, and throws `InputError` if the shares do not fit together.
  static Batch from_local(Rank& rank, TokenBatch own_rows, const Axes& row_axes = default_row_axes);
  /// The share that `rank` must pass to `from_local`.
  static RowShare share_of(const Rank& rank, const Axes& row_axes = default_row_axes);

  /// The rank that this handle belongs to.
  Rank& rank() const;
  /// The number of sequences, over all ranks.
  std::int64_t rows() const;
  /// The number of positions in each sequence.
  std::int64_t length() const { return host_rows().length; }
  /// The rows that this rank holds on the host: its share if `is_local`, and otherwise all.
  const TokenBatch& host_rows() const;
  /// Whether other ranks hold other rows.
  bool is_local() const;

  ///@{
  /// Whether the rows came with this column.
  bool has_targets() const;
  bool has_weights() const { return !host_rows().weights.empty(); }
  bool has_segments() const { return host_rows().has_segments(); }
  bool has_positions() const { return !host_rows().positions.empty(); }
  ///@}

  /// How many targets are scored, over all ranks. For a microbatch of local rows, the first call communicates.
  std::int64_t counted_targets() const;
  /// The sum of the scored targets' weights, which is their number if there are no weights. It communicates likewise.
  double total_weight() const;
  /// The batch that this microbatch was cut from. An uncut batch is its own whole.
  Batch whole() const { return {whole_, whole_}; }
  /// Divide a sum over this microbatch's targets by it, and the microbatches add up to the mean over the whole batch.
  float mean_divisor() const;

  /// The most microbatches that it can be cut into.
  std::int64_t most_microbatches() const;
  /// Cuts it into `count` parts. Each rank cuts the rows that it holds, so no row changes rank. Each part gets a
  /// dropout seed of its own.
  std::vector<Batch> microbatches(std::int64_t count) const;
  /// The batch `depth` tokens further on, for multi-token prediction. Targets beyond their row or segment are ignored.
  Batch shifted(std::int64_t depth) const;

  ///@{
  /// A column as a tensor with the dimensions rows and positions, under any names. `row_values` have only the rows. A
  /// column that the batch lacks is an `InputError`.
  ShardedTensor<std::int32_t, Auto> ids(const Layout& layout) const;
  ShardedTensor<std::int32_t, Auto> targets(const Layout& layout) const;
  ShardedTensor<std::int32_t, Auto> segments(const Layout& layout) const;
  ShardedTensor<float, Auto> token_values(const std::string& name, const Layout& layout) const;
  ShardedTensor<float, Auto> row_values(const std::string& name, const Layout& layout) const;
  ///@}
  /// How much each target counts: 0 if it is ignored, and otherwise its weight, or 1 if the batch has no weights.
  ShardedTensor<float, Auto> weights(const Layout& layout) const;
  /// The positions that were given. Without any, they count from `first`, and from 0 in each later segment.
  ShardedTensor<std::int32_t, Auto> positions(const Layout& layout, std::int64_t first = 0) const;

  ///@{
  /// The same columns, with the layout in the type.
  template <NamesLayout Spec>
  TensorIn<std::int32_t, Spec> ids() const {
    return {detail::trusted, ids(Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<std::int32_t, Spec> targets() const {
    return {detail::trusted, targets(Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<std::int32_t, Spec> segments() const {
    return {detail::trusted, segments(Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<float, Spec> token_values(const std::string& name) const {
    return {detail::trusted, token_values(name, Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<float, Spec> row_values(const std::string& name) const {
    return {detail::trusted, row_values(name, Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<float, Spec> weights() const {
    return {detail::trusted, weights(Spec::layout).untyped()};
  }
  template <NamesLayout Spec>
  TensorIn<std::int32_t, Spec> positions(std::int64_t first = 0) const {
    return {detail::trusted, positions(Spec::layout, first).untyped()};
  }
  ///@}

  /// Internal: `part` as a microbatch of `whole`. It copies neither, so both must outlive it.
  Batch(detail::Trusted key, Rank& rank, const TokenBatch& part, const TokenBatch& whole);
  /// Internal: a batch of `rows` rows that will be cut into `parts`. `own_rows` has this rank's shard of each part, one
  /// after another, and each is padded with ignored targets to the size of the largest on any rank.
  Batch(detail::Trusted key, Rank& rank, TokenBatch own_rows, std::int64_t rows, std::int64_t parts);

 private:
  class Rows;

  Batch(std::shared_ptr<const Rows> rows, std::shared_ptr<const Rows> whole)
      : rows_(std::move(rows)), whole_(std::move(whole)) {}

  std::shared_ptr<const Rows> rows_, whole_;
};

}  // namespace tessera
