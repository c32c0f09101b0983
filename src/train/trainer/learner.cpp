#include "train/trainer/learner.hpp"

#include <fmt/ranges.h>

#include <chrono>
#include <cmath>
#include <sstream>

#include "nn/adapted.hpp"
#include "quant/quantization_state.hpp"
#include "runtime/hash.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/scoped_value.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/train/muon.hpp"
#include "tessera/train/passes.hpp"
#include "train/source/source_state.hpp"
#include "train/trainer/run_adapter.hpp"
#include "train/trainer/run_settings.hpp"

namespace tessera::detail {
namespace {

std::unique_ptr<Optimizer> optimizer_for(const LanguageModel& model, const TrainSettings& settings,
                                         const TrainerOptions& options) {
  if (!options.optimizer) {
    const AdamWOptions adamw{.beta1 = *settings.beta1,
                             .beta2 = *settings.beta2,
                             .weight_decay = *settings.weight_decay,
                             .clip_norm = *settings.clip,
                             .zero1 = *settings.zero1,
                             .state_dtype = dtype_named(*settings.optimizer_state)};
    if (*settings.optimizer == "adamw") return std::make_unique<AdamW>(model, adamw);
    const DType compute = *settings.dtype == "float32" ? DType::float32 : DType::bfloat16;
    return std::make_unique<Muon>(model, adamw, MuonRuleOptions{.dtype = compute, .state_dtype = adamw.state_dtype});
  }
  auto optimizer = options.optimizer(model, {.clip_norm = *settings.clip, .zero1 = *settings.zero1});
  if (!optimizer) throw InputError("TrainerOptions::optimizer returned no optimizer");
  return optimizer;
}

/// Rows without a column of targets are scored by an objective of the user's.
double weight_in_mean(const Batch& batch) {
  return batch.has_targets() ? batch.total_weight() : static_cast<double>(batch.rows());
}

PipelineOptions pipeline_options(const TrainSettings& settings) {
  PipelineOptions options{.chunks_per_stage = chunks_per_stage(settings)};
  options.row_length = settings.seq.value_or(options.row_length);
  std::istringstream list(*settings.pipeline_cuts);
  for (std::string item; std::getline(list, item, ',');) {
    const auto layers = parse_number<std::int64_t>(item);
    if (!layers)
      throw InputError("--pipeline-cuts: '" + *settings.pipeline_cuts + "' is no list of numbers, like 7,8,8,5");
    options.cuts.push_back(*layers);
  }
  return options;
}

}  // namespace

DecoderOptions decoder_options(const TrainSettings& settings) {
  return {.recompute = *settings.remat,
          .batch_split = *settings.batch_split,
          .balance_weight = static_cast<float>(*settings.aux_loss),
          .bias_rate = static_cast<float>(*settings.router_bias_rate),
          .prediction_weight = static_cast<float>(*settings.mtp_weight),
          .pipeline = pipeline_options(settings)};
}

std::unique_ptr<LanguageModel> model_to_train(Rank& rank, const ModelSource& source, const TrainSettings& settings,
                                              const TrainerOptions& options) {
  auto model = source.create(rank, decoder_options(settings));
  add_adapter(*model, source, settings);
  for (const std::string& pattern : *settings.freeze) freeze(*model, pattern);
  if (options.prepare_model) options.prepare_model(*model);
  return model;
}

Learner::Learner(Rank& rank, const ModelSource& source, const TrainSettings& settings, const TrainerOptions& options)
    : source_(source),
      settings_(settings),
      options_(options),
      dropout_seed_(hash_text(*settings.seed, "dropout")),
      microbatches_(*settings.accumulate),
      model_(model_to_train(rank, source, settings, options)),
      optimizer_(optimizer_for(*model_, settings, options)) {}

void Learner::make_objective() {
  if (learns_preferences(settings_)) {
    TrainSettings alike = settings_;
    alike.pipeline_cuts = fmt::to_string(fmt::join(model_->pipeline_cuts(), ","));
    auto twin = has_adapters(*model_) ? nullptr : model_to_train(model_->rank(), source_, alike, options_);
    objective_ = preferences_.emplace(*model_, std::move(twin), *settings_.dpo_beta).loss();
  }
  if (!options_.objective) return;
  const ScopedValue on_last_stage(model_->rank().tape().making_objective, true);
  objective_ = options_.objective(*model_);
  if (!objective_) throw InputError("TrainerOptions::objective returned no objective");
}

ParameterList Learner::reference_parameters() const {
  return preferences_ ? preferences_->reference_parameters() : std::vector<NamedParameter>();
}

// An objective of the user's may look at the host's rows, and expect all of them.
bool Learner::may_read_own_rows() const {
  return !options_.objective && model_->takes_local_rows() && Batch::share_of(model_->rank()).count > 1;
}

// The batch split halves the rows that each rank holds, so each needs two or more, and no padding.
bool Learner::split_needs_all_rows(std::int64_t count) const {
  const std::int64_t ranks = Batch::share_of(model_->rank()).count;
  const std::int64_t shares = microbatches_ * ranks;
  const bool splits = model_->uses_batch_split() && ceil_div(count, microbatches_) * sequences_per_row() > ranks;
  return splits && (count % shares != 0 || count < 2 * shares);
}

HeldRows Learner::read(const TrainingData& data, std::int64_t first_row, std::int64_t count) const {
  if (options_.data || !may_read_own_rows() || microbatches_ > count || split_needs_all_rows(count))
    return HeldRows::as_given(data, model_->rank(), first_row, count);
  return HeldRows::own(data, model_->rank(), first_row, count, microbatches_, sequences_per_row());
}

HeldRows Learner::read_validation(const TrainingData& data, std::int64_t first_row, std::int64_t count) const {
  if (options_.validation || !may_read_own_rows()) return HeldRows::as_given(data, model_->rank(), first_row, count);
  return HeldRows::own(data, model_->rank(), first_row, count, 1, sequences_per_row());
}

StepReport Learner::step(HeldRows rows, std::int64_t step, double learning_rate) {
  const auto start = std::chrono::steady_clock::now();
  rows.seed_dropout(hash_step(dropout_seed_, step));
  if (preferences_) preferences_->prepare(rows, microbatches_);
  const Batch batch = rows.on_mesh(model_->rank());
  // The optimizer's read of the norm brings these three along, so the host waits for a GPU once.
  const auto loss = start_accumulating(*model_, batch, microbatches_, objective_);
  model_->prepare_finish_step();
  start_quantization_metrics(model_->rank());
  StepReport report{.result = optimizer_->step(learning_rate), .learning_rate = learning_rate};
  report.loss = loss();
  if (preferences_) preferences_->add_metrics(report);
  report.expert_loads = model_->finish_step(report.result.applied);
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  report.tokens_per_s = static_cast<double>(batch.rows() * batch.length()) / seconds.count();
  return report;
}

LossSum Learner::measure(HeldRows rows) const {
  if (preferences_) preferences_->prepare(rows, 1);
  const Batch batch = rows.on_mesh(model_->rank());
  const double weight = preferences_ ? count_pairs(batch) : weight_in_mean(batch);
  if (weight == 0) return {};
  return {evaluate(*model_, batch, 1, objective_) * weight, weight};
}

bool Learner::gives_finite_loss(HeldRows rows) const {
  if (preferences_) preferences_->prepare(rows, microbatches_);
  // A microbatch is known to fit in memory.
  for (const Batch& part : rows.on_mesh(model_->rank()).microbatches(microbatches_)) {
    if (weight_in_mean(part) > 0) return std::isfinite(evaluate(*model_, part, 1, objective_));
  }
  return true;
}

}  // namespace tessera::detail
