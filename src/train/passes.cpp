#include "tessera/train/passes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "parameter/gradient_sums.hpp"
#include "parameter/parameter_state.hpp"
#include "runtime/scoped_value.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {
namespace {

/// Whether `summed_loss` and `training_loss` can be given the batch. A model that overrides them may know only of ids,
/// targets and segments, and takes its rows for all that there are.
bool suits_own_loss(const Batch& batch) { return !batch.is_local() && !batch.has_weights() && !batch.has_positions(); }

bool scores_nothing(const Batch& batch) { return batch.has_targets() && batch.total_weight() == 0; }

std::function<float()> finished_loss(const LanguageModel::Scalar& total) {
  return [loss = total.rank().device().start_read(reshard<P<"">>(total).local())] { return loss.get<float>()[0]; };
}

}  // namespace

float accumulate_gradients(const LanguageModel& model, const Batch& batch, std::int64_t microbatches,
                           const Objective& objective) {
  return detail::start_accumulating(model, batch, microbatches, objective)();
}

std::function<float()> detail::start_accumulating(const LanguageModel& model, const Batch& batch,
                                                  std::int64_t microbatches, const Objective& objective) {
  const std::vector<Batch> parts = batch.microbatches(microbatches);
  if (scores_nothing(batch)) {
    for (const NamedParameter& entry : ParameterList(model)) entry.parameter.state().had_empty_batch = true;
    return [] { return std::numeric_limits<float>::quiet_NaN(); };
  }
  Tape& tape = model.rank().tape();
  const std::optional<std::uint64_t> seed = batch.host_rows().dropout_seed;
  const ScopedValue dropout(tape.dropout, seed ? std::optional(std::pair(*seed, tape.backward_passes)) : std::nullopt);
  const auto loss_of = [&](const Batch& part) {
    return objective               ? model.microbatch_loss(part, objective)
           : suits_own_loss(batch) ? model.training_loss(part.host_rows(), batch.whole().host_rows())
                                   : model.microbatch_loss(part, next_token_loss);
  };
  if (model.rank().mesh().stages() > 1) {
    for (const NamedParameter& entry : ParameterList(model)) entry.parameter.state().had_pipelined_batch = true;
    return finished_loss(model.run_pipeline(parts, objective, loss_of));
  }
  std::optional<LanguageModel::Scalar> total;
  for (const Batch& part : parts) {
    const auto loss = loss_of(part);
    const ScopedValue last(GradientSums::of(model.rank()).in_last_pass, &part == &parts.back());
    backward(loss);
    detail::add_term(total, detach(loss));
  }
  return finished_loss(*total);
}

float accumulate_gradients(const LanguageModel& model, const TokenBatch& batch, std::int64_t microbatches,
                           const Objective& objective) {
  return accumulate_gradients(model, Batch(model.rank(), batch), microbatches, objective);
}

float evaluate(const LanguageModel& model, const Batch& batch, std::int64_t microbatches, const Objective& objective) {
  const std::vector<Batch> parts = batch.microbatches(microbatches);
  if (scores_nothing(batch)) return std::numeric_limits<float>::quiet_NaN();
  const NoGradients untracked(model.rank());
  std::optional<LanguageModel::Scalar> total;
  const auto score = [&](const Batch& part, const Objective& of_output) {
    return model.pipeline_cuts().empty() ? of_output(model.forward(part)) : model.microbatch_loss(part, of_output);
  };
  for (const Batch& part : parts) {
    detail::add_term(total, objective               ? score(part, objective)
                            : suits_own_loss(batch) ? model.summed_loss(part.host_rows()) / part.mean_divisor()
                                                    : score(part, next_token_loss));
  }
  return finished_loss(*total)();
}

Evaluation evaluate(const LanguageModel& model, const TokenData& data, std::int64_t batch_rows,
                    const std::function<void(const TokenBatch&, const Evaluation&)>& after_batch) {
  if (batch_rows < 1) throw InputError(fmt::format("evaluate: a batch has at least one sequence, not {}", batch_rows));
  const NoGradients untracked(model.rank());
  Evaluation result;
  double total = 0;
  for (std::int64_t first = 0; first < data.rows(); first += std::min(batch_rows, data.rows())) {
    const TokenBatch batch = data.batch(first, batch_rows);
    total += item(model.summed_loss(batch));
    result.targets += batch.counted_targets();
    result.loss = total / static_cast<double>(std::max<std::int64_t>(result.targets, 1));
    if (after_batch) after_batch(batch, result);
  }
  if (result.targets == 0) throw InputError("evaluate: the data has no target, so it has no loss");
  return result;
}

}  // namespace tessera
