#include "tessera/models/batch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera {
namespace {

using HostRows = std::shared_ptr<const TokenBatch>;

HostRows checked_rows(TokenBatch rows) {
  rows.check();
  return std::make_shared<const TokenBatch>(std::move(rows));
}

HostRows borrowed_rows(const TokenBatch& rows) { return {HostRows(), &rows}; }

/// A plan has no peers to ask, and takes it that they hold what this rank does.
template <Element T, std::size_t Size>
std::vector<T> reduced_on_host(Rank& rank, const std::array<T, Size>& own, const Axes& axes, Reduction reduction) {
  Device& device = rank.device();
  const Array sent = device.upload<T>(own, {std::ssize(own)});
  const Array result = rank.communicator().all_reduce(sent, axes, reduction).wait();
  if (device.holds_values()) return device.download<T>(result);
  std::vector<T> values(own.begin(), own.end());
  for (T& value : values) value *= static_cast<T>(reduction == Reduction::sum ? rank.mesh().size_of(axes) : 1);
  return values;
}

/// Ranks that split one row's positions or heads would silently mix different texts.
void require_same_rows(Rank& rank, const TokenBatch& own, const Axes& axes) {
  std::uint64_t hash = detail::hash_step(own.rows, own.length);
  const auto fold = [&hash](const auto& column) {
    hash = detail::hash_step(hash, column.size());
    for (const auto value : column) hash = detail::hash_step(hash, std::bit_cast<std::uint32_t>(value));
  };
  for (const auto* column : {&own.inputs, &own.targets, &own.segments, &own.positions}) fold(*column);
  fold(own.weights);
  for (const auto* columns : {&own.token_values, &own.row_values}) {
    for (const auto& [name, column] : *columns) fold(column);
  }
  const auto digest = static_cast<std::int32_t>(hash >> 41);
  const std::vector most = reduced_on_host(rank, std::array{digest, -digest}, axes, Reduction::max);
  if (most[0] != -most[1]) {
    detail::refuse(
        "Batch::from_local",
        "the ranks along {} passed different rows or columns, and must pass the same. Choose a rank's rows by "
        "Batch::share_of(rank), not by its index.",
        to_string(axes));
  }
}

TokenBatch shifted_rows(const TokenBatch& batch, std::int64_t depth) {
  TokenBatch ahead = batch;
  if (batch.contents != TokenBatch::Contents::ids) return ahead;
  for (std::int64_t at = 0; at < batch.rows * batch.length; ++at) {
    const std::int64_t left = batch.length - at % batch.length;
    const bool scored = depth < left && (batch.segments.empty() || batch.segments[at + depth] == batch.segments[at]);
    ahead.inputs[at] = depth < left    ? batch.inputs[at + depth]
                       : depth == left ? std::max(batch.targets[at + depth - 1], 0)
                                       : 0;
    ahead.targets[at] = scored ? batch.targets[at + depth] : ignored_target;
    if (!batch.weights.empty()) ahead.weights[at] = scored ? batch.weights[at + depth] : 0;
  }
  return ahead;
}

const std::vector<float>& named_column(const std::map<std::string, std::vector<float>>& columns,
                                       const std::string& name, std::string_view member) {
  const auto found = columns.find(name);
  if (found == columns.end()) detail::refuse("Batch", "has no column '{}'. Add it to TokenBatch::{}.", name, member);
  return found->second;
}

}  // namespace

/// The rows that one rank holds. The other ranks along `axes` hold as many others.
class Batch::Rows {
 public:
  struct Totals {
    std::int64_t targets = 0;
    double weight = 0;
  };

  /// The rows over all ranks if the shares end in padding, and the one number of parts that they can be cut into.
  struct Padded {
    std::int64_t rows, parts;
  };

  Rows(Rank& rank, HostRows host, const Axes& axes, std::optional<Padded> padded = {})
      : rank_(&rank), host_(std::move(host)), axes_(axes), padded_(padded) {}

  Rank& rank() const { return *rank_; }
  const TokenBatch& host() const { return *host_; }
  int shares() const { return rank_->mesh().size_of(axes_); }
  const std::optional<Padded>& padded() const { return padded_; }
  std::int64_t count_of_all() const { return padded_ ? padded_->rows : host_->rows * shares(); }

  std::shared_ptr<const Rows> with(TokenBatch other, std::optional<Padded> padded) const {
    return std::make_shared<const Rows>(*rank_, std::make_shared<const TokenBatch>(std::move(other)), axes_, padded);
  }

  const Totals& totals() const {
    if (!totals_) totals_ = count();
    return *totals_;
  }

  /// It is kept, so that all the microbatches of a step share one count of the shifted targets.
  const std::shared_ptr<const Rows>& shifted(std::int64_t depth) const {
    auto& ahead = shifted_[depth];
    if (!ahead) ahead = with(shifted_rows(*host_, depth), padded_);
    return ahead;
  }

  template <Element T>
  ShardedTensor<T, Auto> place(const std::vector<T>& values, const Layout& layout, bool per_token = true) const {
    Shape shape{uneven(count_of_all())};
    if (per_token) shape.push_back(uneven(host_->length));
    require_fit("a column of a batch", rank_->mesh(), layout, shape);
    Device& device = rank_->device();
    if (host_->contents != TokenBatch::Contents::ids && device.holds_values())
      detail::refuse("Batch", "has only a shape, so it runs only in a plan");
    if (shares() == 1) return distribute(*rank_, layout, shape, values);

    const detail::Form held{rank_, Layout(layout.names()).with_axes(layout.names()[0], axes_), shape};
    const Array own = held.empty(dtype_of<T>);
    if (!values.empty()) device.write(std::as_bytes(std::span(values).first(own.size())), own);
    return reshard(ShardedTensor<T, Auto>(detail::trusted, detail::Value(held, own)), layout);
  }

 private:
  Totals count() const {
    Totals own{host_->counted_targets(), 0};
    const bool weighted = !host_->weights.empty() && !host_->targets.empty();
    for (std::size_t i = 0; weighted && i < host_->targets.size(); ++i)
      own.weight += host_->targets[i] >= 0 ? host_->weights[i] : 0;
    if (shares() > 1) own.targets = count_over_shares(own.targets);
    if (!weighted) return {own.targets, static_cast<double>(own.targets)};
    if (shares() == 1) return own;
    return {own.targets, reduced_on_host(*rank_, std::array{static_cast<float>(own.weight)}, axes_, Reduction::sum)[0]};
  }

  /// The shapes are summed along with the counts. If they differ, some rank's is not their mean.
  std::int64_t count_over_shares(std::int64_t own_targets) const {
    const TokenBatch& own = *host_;
    const auto narrow = [](auto... values) { return std::array{static_cast<std::int32_t>(values)...}; };
    const std::array facts =
        narrow(own_targets, own.rows, own.length, own.rows_per_example, !own.targets.empty(), !own.weights.empty(),
               own.has_segments(), !own.positions.empty(), own.token_values.size(), own.row_values.size());
    const std::vector sums = reduced_on_host(*rank_, facts, axes_, Reduction::sum);
    for (std::size_t i = 1; i < facts.size(); ++i) {
      if (sums[i] == std::int64_t{facts[i]} * shares()) continue;
      detail::refuse("Batch::from_local",
                     "rank {} passed {} rows of {}, and another rank passed another shape or other columns. Pad the "
                     "shares to one shape, with ignored targets.",
                     rank_->index(), own.rows, own.length);
    }
    return sums[0];
  }

  Rank* rank_;
  HostRows host_;
  Axes axes_;
  std::optional<Padded> padded_;
  mutable std::optional<Totals> totals_;
  mutable std::map<std::int64_t, std::shared_ptr<const Rows>> shifted_;
};

Batch::Batch(Rank& rank, TokenBatch rows)
    : rows_(std::make_shared<const Rows>(rank, checked_rows(std::move(rows)), Axes())), whole_(rows_) {}

Batch::Batch(detail::Trusted /*key*/, Rank& rank, const TokenBatch& part, const TokenBatch& whole)
    : rows_(std::make_shared<const Rows>(rank, borrowed_rows(part), Axes())),
      whole_(&part == &whole ? rows_ : std::make_shared<const Rows>(rank, borrowed_rows(whole), Axes())) {
  part.check();
  if (&part != &whole) whole.check();
}

Batch::Batch(detail::Trusted /*key*/, Rank& rank, TokenBatch own_rows, std::int64_t rows, std::int64_t parts) {
  const bool is_full = own_rows.rows * rank.mesh().size_of(default_row_axes) == rows;
  whole_ = rows_ = std::make_shared<const Rows>(rank, checked_rows(std::move(own_rows)), default_row_axes,
                                                is_full ? std::nullopt : std::optional(Rows::Padded{rows, parts}));
}

Batch Batch::from_local(Rank& rank, TokenBatch own_rows, const Axes& row_axes) {
  const auto rows = std::make_shared<const Rows>(rank, checked_rows(std::move(own_rows)), row_axes);
  const Axes copies = rank.mesh().active_axes() - row_axes;
  if (!copies.empty()) require_same_rows(rank, rows->host(), copies);
  rows->totals();
  return {rows, rows};
}

RowShare Batch::share_of(const Rank& rank, const Axes& row_axes) {
  return {rank.mesh().index_in_group(rank.index(), row_axes), rank.mesh().size_of(row_axes)};
}

Rank& Batch::rank() const { return rows_->rank(); }

std::int64_t Batch::rows() const { return rows_->count_of_all(); }

const TokenBatch& Batch::host_rows() const { return rows_->host(); }

bool Batch::is_local() const { return rows_->shares() > 1; }

bool Batch::has_targets() const {
  const TokenBatch& host = host_rows();
  return host.contents != TokenBatch::Contents::ids || host.targets.size() == host.inputs.size();
}

std::int64_t Batch::counted_targets() const { return rows_->totals().targets; }

double Batch::total_weight() const { return rows_->totals().weight; }

float Batch::mean_divisor() const {
  const double weight = whole_->totals().weight;
  return weight > 0 ? static_cast<float>(weight) : 1;
}

std::int64_t Batch::most_microbatches() const {
  return rows_->padded() ? rows_->padded()->parts : host_rows().rows / host_rows().rows_per_example;
}

std::vector<Batch> Batch::microbatches(std::int64_t count) const {
  const TokenBatch& host = host_rows();
  const std::int64_t examples = host.rows / host.rows_per_example;
  if (count < 1 || count > examples || (rows_->padded() && count != most_microbatches())) {
    throw InputError(fmt::format(
        "a batch of {} rows{}{} cannot be cut into {} microbatches", host.rows, is_local() ? " on each rank" : "",
        host.rows_per_example > 1 ? fmt::format(", in examples of {},", host.rows_per_example) : "", count));
  }
  if (count == 1) return {*this};
  std::vector<Batch> parts;
  for (std::int64_t i = 0; i < count; ++i) {
    const std::int64_t first = examples * i / count * host.rows_per_example;
    const std::int64_t end = examples * (i + 1) / count * host.rows_per_example;
    TokenBatch part = host.slice(first, end - first);
    if (part.dropout_seed) part.dropout_seed = detail::hash_step(*part.dropout_seed, i);
    const std::int64_t all = rows() / host.rows_per_example;
    const Rows::Padded padded{(all * (i + 1) / count - all * i / count) * host.rows_per_example, 1};
    parts.push_back({rows_->with(std::move(part), rows_->padded() ? std::optional(padded) : std::nullopt), whole_});
  }
  return parts;
}

Batch Batch::shifted(std::int64_t depth) const {
  if (depth < 1 || !has_targets()) detail::refuse("Batch", "shifting needs targets, and a depth of 1 or more");
  return {rows_->shifted(depth), whole_->shifted(depth)};
}

ShardedTensor<std::int32_t, Auto> Batch::ids(const Layout& layout) const {
  return rows_->place(host_rows().inputs, layout);
}

ShardedTensor<std::int32_t, Auto> Batch::targets(const Layout& layout) const {
  if (!has_targets()) detail::refuse("Batch", "has no targets, which a loss needs. Fill TokenBatch::targets.");
  return rows_->place(host_rows().targets, layout);
}

ShardedTensor<std::int32_t, Auto> Batch::segments(const Layout& layout) const {
  if (!has_segments()) detail::refuse("Batch", "has no segments. Ask has_segments() first.");
  return rows_->place(host_rows().segments, layout);
}

ShardedTensor<float, Auto> Batch::token_values(const std::string& name, const Layout& layout) const {
  return rows_->place(named_column(host_rows().token_values, name, "token_values"), layout);
}

ShardedTensor<float, Auto> Batch::row_values(const std::string& name, const Layout& layout) const {
  return rows_->place(named_column(host_rows().row_values, name, "row_values"), layout, /*per_token=*/false);
}

ShardedTensor<float, Auto> Batch::weights(const Layout& layout) const {
  const TokenBatch& host = host_rows();
  std::vector<float> values = has_weights() ? host.weights : std::vector<float>(host.inputs.size(), 1);
  for (std::size_t i = 0; i < host.targets.size(); ++i) {
    if (host.targets[i] < 0) values[i] = 0;
  }
  return rows_->place(values, layout);
}

ShardedTensor<std::int32_t, Auto> Batch::positions(const Layout& layout, std::int64_t first) const {
  const TokenBatch& host = host_rows();
  if (has_positions()) return rows_->place(host.positions, layout);
  std::vector<std::int32_t> values(host.inputs.size());
  for (std::int64_t at = 0; at < std::ssize(values); ++at) {
    if (at % host.length == 0) {
      values[at] = static_cast<std::int32_t>(first);
    } else if (host.segments.empty() || host.segments[at] == host.segments[at - 1]) {
      values[at] = values[at - 1] + 1;
    }
  }
  return rows_->place(values, layout);
}

}  // namespace tessera
