#include "tessera/train/dpo.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/refuse.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/passes.hpp"

namespace tessera {
namespace {

constexpr const char* reference_column = "reference_logprob";
constexpr const char* counted_column = "counted_pair";

/// One number for each sequence that this rank holds on the host.
ShardedTensor<float, Auto> sequence_logprobs(const ModelOutput& output) {
  const Axes axes = output.batch().is_local() ? Batch::default_row_axes : Axes();
  return reshard(sum<"length">(output.token_logprobs()), Layout().with_dim("batch", axes));
}

/// For every sequence of the batch: 0 if its pair is padding, and otherwise 1.
ShardedTensor<float, Auto> counted(const Batch& rows) {
  const Layout all({"batch"});
  if (rows.host_rows().row_values.contains(counted_column)) return rows.row_values(counted_column, all);
  return distribute(rows.rank(), all, {rows.rows()}, std::vector<float>(rows.rows(), 1));
}

/// Only a pipeline's last stage computes the values. The others hold zeros.
std::vector<float> from_last_stage(Rank& rank, const std::vector<float>& own) {
  if (rank.mesh().stages() == 1) return own;
  Device& device = rank.device();
  const Array sum =
      rank.communicator().all_reduce(device.upload<float>(own, {std::ssize(own)}), {Mesh::stage_axis}).wait();
  return device.holds_values() ? device.download<float>(sum) : own;
}

void require_pairs(const TokenBatch& rows) {
  if (rows.rows_per_example != 2)
    detail::refuse("DPO", "a batch must be pairs of a chosen and a rejected sequence, with rows_per_example set to 2");
}

}  // namespace

void add_reference_logprobs(const LanguageModel& reference, TokenBatch& pairs, std::int64_t microbatches) {
  detail::add_reference_logprobs(reference, Batch(reference.rank(), pairs), pairs, microbatches);
  detail::mark_padding_pairs(pairs);
}

void detail::mark_padding_pairs(TokenBatch& pairs) {
  if (pairs.targets.empty()) return;
  std::vector<float> marks;
  for (std::int64_t row = 0; row < pairs.rows; row += 2) {
    const auto targets = std::span(pairs.targets).subspan(row * pairs.length, 2 * pairs.length);
    marks.insert(marks.end(), 2, std::ranges::any_of(targets, [](std::int32_t id) { return id >= 0; }) ? 1 : 0);
  }
  pairs.row_values[counted_column] = std::move(marks);
}

double detail::count_pairs(const Batch& rows) { return item(sum<"batch">(counted(rows))) / 2; }

void detail::add_reference_logprobs(const LanguageModel& reference, const Batch& placed, TokenBatch& pairs,
                                    std::int64_t microbatches) {
  require_pairs(pairs);
  std::vector<std::pair<Array, std::int64_t>> parts;  // Each has fewer values than rows if its share is padded.
  evaluate(reference, placed, microbatches, [&](const ModelOutput& output) {
    const auto own = sequence_logprobs(output);
    parts.emplace_back(own.local(), output.batch().host_rows().rows);
    return sum<"batch">(own);
  });
  Device& device = reference.rank().device();
  std::vector<float> logprobs;
  for (const auto& [values, rows] : parts) {
    const std::size_t end = logprobs.size() + rows;
    if (device.holds_values()) std::ranges::copy(device.download<float>(values), std::back_inserter(logprobs));
    logprobs.resize(end);
  }
  logprobs.resize(pairs.rows);
  pairs.row_values[reference_column] = from_last_stage(reference.rank(), logprobs);
}

DpoLoss::DpoLoss(double beta) : beta_(static_cast<float>(beta)), rewards_(std::make_shared<std::vector<Rewards>>()) {
  if (!std::isfinite(beta_) || beta_ <= 0) detail::refuse("DPO", "beta must be above 0 and finite, not {}", beta);
}

ModelOutput::Scalar DpoLoss::operator()(const ModelOutput& output) const {
  const Batch& rows = output.batch();
  require_pairs(rows.host_rows());
  auto gains = sequence_logprobs(output);
  if (rows.host_rows().contents == TokenBatch::Contents::ids) {  // A plan's rows have no columns.
    if (!rows.host_rows().row_values.contains(reference_column))
      detail::refuse("DPO", "the batch has no reference. Call add_reference_logprobs on it first.");
    gains = gains - rows.row_values(reference_column, gains.layout());
  }
  const auto in_pairs = [&](const ShardedTensor<float, Auto>& values) {
    // A pair's two sequences may lie on different ranks.
    return split<"batch", "pair side">(reshard(values, Layout({"batch"})), {rows.rows() / 2, 2});
  };
  const auto rewards = in_pairs(beta_ * gains);
  const auto counts = slice<"side">(in_pairs(counted(rows)), 0, 1);
  if (rows.rank().tape().recording) rewards_->push_back({detach(rewards), counts});
  const auto margins = slice<"side">(rewards, 0, 1) - slice<"side">(rewards, 1, 1);
  return sum<"pair side">(softplus(-margins) * counts) * 2.0F / sum<"batch">(counted(rows.whole()));
}

DpoMetrics DpoLoss::take_metrics(Rank& rank) const {
  const std::vector<Rewards> parts = std::exchange(*rewards_, {});
  float chosen = 0, rejected = 0, right = 0, pairs = 0;
  for (const Rewards& part : parts) {
    if (!rank.device().holds_values()) break;
    const std::vector<float> rewards = to_vector(part.values), counts = to_vector(part.counts);
    for (std::size_t i = 0; i < rewards.size(); i += 2) {
      chosen += rewards[i];
      rejected += rewards[i + 1];
      right += rewards[i] > rewards[i + 1] ? 1 : 0;
      pairs += counts[i / 2];
    }
  }
  const std::vector<float> sums = from_last_stage(rank, {chosen, rejected, right, pairs});
  const double count = std::max(sums[3], 1.0F);
  return {sums[0] / count, sums[1] / count, (sums[0] - sums[1]) / count, sums[2] / count};
}

}  // namespace tessera
