#include "cli/trainer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "cli/stop_signals.hpp"
#include "tessera/quant/metrics.hpp"
#include "tessera/tensor/create.hpp"
#include "train/checkpoint/agreement.hpp"

namespace tessera::cli {
namespace {

/// After so many steps in a row whose gradient is not finite, a run is not going to recover.
constexpr int most_skipped_in_a_row = 10;

/// The busiest expert's load over its layer's mean: 1 is perfect balance.
double imbalance(const std::vector<ExpertLoad>& loads) {
  double worst = 0;
  for (const ExpertLoad& load : loads) {
    const double total = std::accumulate(load.begin(), load.end(), 0.0);
    worst = std::max(worst, static_cast<double>(std::ranges::max(load) * std::ssize(load)) / total);
  }
  return worst;
}

void add_code_losses(Record& record, const QuantizationMetrics& metrics) {
  for (const auto& [part, losses] : {std::pair{"activations", metrics.activations},
                                     {"weights", metrics.weights},
                                     {"gradients", metrics.gradients}}) {
    if (!losses) continue;
    record.number(std::string("saturation_") + part, losses->saturated)
        .number(std::string("underflow_") + part, losses->underflowed);
  }
}

/// Readies the folder, before any log is opened.
std::optional<detail::SavePolicy> policy_for(const Run& run, detail::RunFolder* folder) {
  if (folder == nullptr) return std::nullopt;
  const auto& [common, train] = run.options();
  detail::SaveSizes sizes;
  detail::together(run.model().rank(), [&] { sizes = run.save_sizes(); });
  const double minutes = train.minutes_between_saves(common.given.contains("--save-every"));
  detail::SavePolicy policy(*folder, {train.save_every, minutes, train.keep}, sizes, run.progress().step,
                            run.progress().timed_steps);
  policy.require_room(train.steps);
  if (run.progress().step == 0 && !train.metrics.empty()) folder->keep_replaced_log(train.metrics);
  return policy;
}

}  // namespace

Trainer::Trainer(Run& run, std::optional<TokenData> validation, detail::RunFolder* folder)
    : run_(run),
      rank_(run.model().rank()),
      options_(run.options().train),
      progress_(run.progress()),
      validation_(std::move(validation)),
      folder_(folder),
      saves_(policy_for(run, folder)),
      bar_(rank_.is_first(), "step", progress_.step, options_.steps),
      logs_(rank_, options_, progress_.step, bar_),
      batch_(run.next_batch()),
      saved_step_(progress_.step) {}

void Trainer::train() {
  while (progress_.step < options_.steps) {
    Record record = step();
    Requests requests = prepare_next_step();
    if (!requests.stop && validation_is_due()) requests.stop = !validate(record);
    logs_.write(progress_.step, record);
    if (progress_.skipped_in_a_row >= most_skipped_in_a_row) throw Error(not_finite());
    if (requests.stop || progress_.step == options_.steps) break;
    if (saves_ && (requests.save || saves_->count_is_due(progress_.step))) save_on_the_way();
  }
  bar_.end_line();
}

Record Trainer::step() {
  const Clock::time_point start = Clock::now();
  const auto [result, loss] = run_.step(batch_);
  const double speed = static_cast<double>(batch_.rows * batch_.length) / seconds_since(start);

  Record record;
  record.integer("step", progress_.step).number("loss", loss).number("grad_norm", result.grad_norm);
  record.number("tokens_per_s", speed).number("lr", run_.rate()).flag("skipped", !result.applied);
  if (!run_.loads().empty() && !result.empty)
    record.number("expert_imbalance", imbalance(run_.loads())).table("expert_load", run_.loads());
  add_code_losses(record, take_quantization_metrics(rank_));
  if (!result.applied) {
    bar_.note(fmt::format("step {}: {}, so the weights stay as they were", progress_.step,
                          result.empty ? "the rows have no target" : "the gradient is not finite"));
  }
  bar_.update(progress_.step, fmt::format("loss {:.4f}  {:.0f} tokens/s", progress_.loss, speed));
  return record;
}

// The next batch is read now, so that one small all-reduce tells every rank of all that may have happened.
Trainer::Requests Trainer::prepare_next_step() {
  std::optional<TokenBatch> next;
  std::string failure;
  try {
    if (progress_.step < options_.steps) next = run_.next_batch();
  } catch (const Error& error) {
    failure = error.what();
  }
  const bool stop = stop_requested() || !failure.empty(), due = saves_ && saves_->clock_is_due();
  Requests requests;
  if (on_any_rank(rank_, stop || due)) {
    requests = {.stop = on_any_rank(rank_, stop), .save = true};
    for (const std::string& text : detail::gather_bytes(rank_, failure)) {
      if (!text.empty()) data_failure_ = text;
    }
  }
  if (next && !data_failure_) batch_ = *std::move(next);
  return requests;
}

bool Trainer::validation_is_due() const {
  const std::int64_t every = options_.validate_every.value_or((options_.steps + 9) / 10);
  return validation_ && (progress_.step == options_.steps || (every > 0 && progress_.step % every == 0));
}

bool Trainer::validate(Record& record) {
  const NoGradients untracked(rank_);
  const TokenData data = validation_.value();
  const std::int64_t rows = options_.data.batch / options_.accumulate;  // A microbatch is known to fit in memory.
  double total = 0;
  std::int64_t targets = 0;
  for (std::int64_t first = 0; first < data.rows(); first += rows) {
    if (on_any_rank(rank_, stop_requested())) return false;
    TokenBatch batch;
    try {
      detail::together(rank_, [&] { batch = data.batch(first, rows); });
    } catch (const InputError& error) {
      bar_.note(fmt::format("{}. The run goes on without validation.", error.what()));
      validation_.reset();
      return true;
    }
    total += item(run_.model().summed_loss(batch));
    targets += batch.counted_targets();
  }
  const double loss = total / static_cast<double>(targets);
  bar_.note(fmt::format("step {}: validation loss {:.4f}", progress_.step, loss));
  record.number("validation_loss", validation_loss_.emplace(loss));
  return true;
}

void Trainer::save_on_the_way() {
  // It waits for sound weights, so that a diverging run does not push out its good checkpoints.
  if (progress_.skipped_in_a_row > 0 || !run_.gives_finite_loss(batch_)) return;
  detail::SavePolicy& saves = saves_.value();
  if (!saves.begin_save(progress_.step)) {
    return bar_.note(fmt::format("step {} is not saved, since the disk would lack room for the last", progress_.step));
  }
  try {
    save(true);
    saves.prune();
  } catch (const CommunicationError&) {
    throw;
  } catch (const Error& error) {
    bar_.note(fmt::format("step {}: {}. The run goes on, and will save again.", progress_.step, error.what()));
  }
}

void Trainer::save(bool has_finite_loss) {
  if (saved_step_ == progress_.step) return;
  logs_.sync();
  run_.save(*folder_, saves_.value().timed_steps(), has_finite_loss);
  saved_step_ = progress_.step;
}

void Trainer::save_and_export() {
  const bool finished = progress_.step >= options_.steps;
  if (!finished) save(true);  // Launchers kill soon after their signal, so nothing may come before this.
  const bool has_finite_loss = run_.gives_finite_loss(batch_);
  if (!finished && !has_finite_loss) {  // That checkpoint must say so, or it would be taken for the newest model.
    folder_->checkpoints().remove(saved_step_);
    saved_step_ = -1;
  }
  save(has_finite_loss);
  logs_.finish_trace();
  if (progress_.skipped_in_a_row > 0 || !has_finite_loss) {
    throw Error(fmt::format("{}. The model was not exported; its weights are in {}",
                            progress_.skipped_in_a_row > 0
                                ? not_finite()
                                : fmt::format("the model gives no finite loss after step {}", progress_.step),
                            CheckpointFolder::path_of(folder_->checkpoints_path(), saved_step_).string()));
  }
  saves_.value().prune();
  if (run_.updates() == 0 || (!finished && folder_->replaces())) return;
  run_.export_model(*folder_);
  if (finished) folder_->finish();
}

void Trainer::finish() {
  if (folder_ != nullptr) save_and_export();
  logs_.finish_trace();
  if (progress_.skipped_in_a_row > 0) throw Error(not_finite());
  if (data_failure_) {
    throw InputError(fmt::format("{}. The run stopped after step {}{}", *data_failure_, progress_.step,
                                 folder_ != nullptr ? ", which is saved; restore the file and --resume" : ""));
  }
  if (run_.updates() == 0 && progress_.step >= options_.steps)
    throw InputError("--data: no step had a target, so nothing was learned");
}

std::string Trainer::not_finite() const {
  if (progress_.skipped_in_a_row == 1)
    return fmt::format("the gradient was not finite in step {}, the last", progress_.step);
  return fmt::format("the gradient was not finite in {} steps in a row, up to step {}", progress_.skipped_in_a_row,
                     progress_.step);
}

}  // namespace tessera::cli
