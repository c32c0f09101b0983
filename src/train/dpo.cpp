#include "tessera/train/dpo.hpp"

#include <array>
#include <cmath>

#include "runtime/refuse.hpp"
#include "tessera/tensor.hpp"
#include "tessera/train/passes.hpp"

namespace tessera {
namespace {

constexpr const char* reference_column = "reference_logprob";

/// One number for each sequence, on every rank. A pair's two sequences may lie on different ranks.
ShardedTensor<float, Auto> sequence_logprobs(const ModelOutput& output) {
  return reshard(sum<"length">(output.token_logprobs()), Layout({"batch"}));
}

void require_pairs(const TokenBatch& rows) {
  if (rows.rows_per_example != 2)
    detail::refuse("DPO", "a batch must be pairs of a chosen and a rejected sequence, with rows_per_example set to 2");
}

}  // namespace

void add_reference_logprobs(const LanguageModel& reference, TokenBatch& pairs, std::int64_t microbatches) {
  detail::add_reference_logprobs(reference, Batch(reference.rank(), pairs), pairs, microbatches);
}

void detail::add_reference_logprobs(const LanguageModel& reference, const Batch& placed, TokenBatch& pairs,
                                    std::int64_t microbatches) {
  require_pairs(pairs);
  const Layout held = Layout().with_dim("batch", placed.is_local() ? Batch::default_row_axes : Axes());
  std::vector<std::pair<Array, std::int64_t>> parts;  // Each has fewer values than rows if its share is padded.
  evaluate(reference, placed, microbatches, [&](const ModelOutput& output) {
    const auto own = reshard(sum<"length">(output.token_logprobs()), held);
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
  logprobs.resize(pairs.rows);  // Only a pipeline's last stage has them, and only it needs them.
  pairs.row_values[reference_column] = std::move(logprobs);
}

DpoLoss::DpoLoss(double beta)
    : beta_(static_cast<float>(beta)), rewards_(std::make_shared<std::vector<ShardedTensor<float, Auto>>>()) {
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
  const auto rewards = split<"batch", "pair side">(beta_ * gains, {rows.rows() / 2, 2});
  if (rows.rank().tape().recording) rewards_->push_back(detach(rewards));
  const auto margins = slice<"side">(rewards, 0, 1) - slice<"side">(rewards, 1, 1);
  return sum<"pair side">(softplus(-margins)) * (2 / static_cast<float>(rows.whole().rows()));
}

DpoMetrics DpoLoss::take_metrics(Rank& rank) const {
  const std::vector<ShardedTensor<float, Auto>> parts = std::exchange(*rewards_, {});
  Device& device = rank.device();
  if (!device.holds_values()) return {};
  float chosen = 0, rejected = 0, right = 0, pairs = 0;
  for (const auto& part : parts) {
    const std::vector<float> rewards = to_vector(part);
    for (std::size_t i = 0; i < rewards.size(); i += 2) {
      chosen += rewards[i];
      rejected += rewards[i + 1];
      right += rewards[i] > rewards[i + 1] ? 1 : 0;
      ++pairs;
    }
  }
  std::vector sums{chosen, rejected, right, pairs};
  if (rank.mesh().stages() > 1)
    sums = device.download<float>(
        rank.communicator().all_reduce(device.upload<float>(sums, {4}), {Mesh::stage_axis}).wait());
  const double count = std::max(sums[3], 1.0F);
  return {sums[0] / count, sums[1] / count, (sums[0] - sums[1]) / count, sums[2] / count};
}

}  // namespace tessera
