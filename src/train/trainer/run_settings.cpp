#include "train/trainer/run_settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tessera/train/defaults.hpp"
#include "train/source/source_state.hpp"
#include "train/trainer/preference_learning.hpp"
#include "train/trainer/run_adapter.hpp"

namespace tessera::detail {
namespace {

void refuse_beside(std::string_view part, const std::vector<AnySetting*>& replaced) {
  for (const AnySetting* setting : replaced) {
    if (setting->given())
      throw InputError(fmt::format("{} has no effect, since TrainerOptions::{} is set", setting->info().name, part));
  }
}

void check_loader(std::string_view part, const TrainingData& data) {
  if (!data.read || data.rows < 1 || data.length < 1)
    throw InputError(fmt::format("TrainerOptions::{} needs `read`, and `rows` and a `length` of at least 1", part));
}

}  // namespace

std::vector<AnySetting*> RunSettings::with(OnResume treatment) {
  std::vector<AnySetting*> found = all();
  std::erase_if(found, [&](const AnySetting* setting) { return setting->info().on_resume != treatment; });
  return found;
}

void check_run(TrainSettings settings, const TrainerOptions& options) {
  if (options.optimizer)
    refuse_beside("optimizer", {&settings.optimizer, &settings.optimizer_state, &settings.beta1, &settings.beta2,
                                &settings.weight_decay});
  if (options.objective) refuse_beside("objective", {&settings.objective, &settings.dpo_beta});
  // A resumed run may inherit its objective.
  if (settings.dpo_beta.given() && !learns_preferences(settings) && !*settings.resume)
    throw InputError("--dpo-beta needs --objective dpo");
  if (options.data) {
    check_loader("data", *options.data);
    refuse_beside("data", {&settings.data, &settings.no_shuffle});
    if (!settings.validation.given()) refuse_beside("data", settings.DataSettings::all());
  }
  if (options.validation) {
    check_loader("validation", *options.validation);
    refuse_beside("validation", {&settings.validation});
    settings.validation = {"the loader's"};  // Other settings need it.
  }
  check_settings(settings.all());
}

int chunks_per_stage(const TrainSettings& settings) {
  if (*settings.pipeline_schedule == "interleaved") return static_cast<int>(*settings.pipeline_chunks);
  if (settings.pipeline_chunks.given()) throw InputError("--pipeline-chunks needs --pipeline-schedule interleaved");
  return 1;
}

void choose_balancing(TrainSettings& settings, const ModelSource& source) {
  const ModelDescription& model = SourceState::of(source).description;
  const Balancing usual =
      source.start() == Start::from_trained ? model.balancing_from_trained : model.balancing_from_scratch;
  // By their shortest spelling, so that 0.01 is printed and stored as that.
  const auto assume = [](AnySetting& setting, float value) {
    if (!setting.given()) setting.assume(setting.parse(fmt::format("{}", value)));
  };
  assume(settings.aux_loss, usual.weight);
  const bool is_adapted = source.has_adapter() || describes_adapter(settings);
  if (is_adapted) require_only_adapter_trained(settings);
  assume(settings.router_bias_rate, is_adapted ? 0 : usual.bias_rate);
}

void choose_defaults(TrainSettings& settings, const ModelSource& source, std::int64_t rows) {
  choose_balancing(settings, source);
  const FineTuning kind{source.has_adapter() || describes_adapter(settings), learns_preferences(settings),
                        source.config().text_settings().get<std::int64_t>("hidden_size", FineTuning().width)};
  if (!settings.lr.given())
    settings.lr.assume(source.start() == Start::from_trained ? default_learning_rate(kind)
                                                             : default_learning_rate(source.start()));
  if (!settings.batch.given() && !settings.steps.given()) {
    const std::int64_t fewest = std::min(*settings.accumulate, *settings.batch);
    settings.batch.assume(std::max(default_batch(source.start(), rows), fewest));
  }
  if (settings.epochs.has_value()) {
    settings.steps.assume(steps_for(*settings.epochs, rows, *settings.batch, {}));
  } else if (!settings.steps.given()) {
    settings.steps.assume(default_steps(source.start(), rows, *settings.batch));
  }
}

std::int64_t steps_for(double epochs, std::int64_t rows, std::int64_t batch, const Progress& progress) {
  const std::int64_t wanted = std::llround(std::clamp(epochs * static_cast<double>(rows), 1.0, 1e15));
  return progress.step + (std::max<std::int64_t>(wanted - progress.rows, 0) + batch - 1) / batch;
}

Schedule schedule_of(const TrainSettings& settings) {
  const bool constant = *settings.schedule == "constant";
  if (constant && settings.final_lr.has_value()) throw InputError("--final-lr belongs to --schedule cosine");
  Schedule schedule = constant ? Schedule::constant(*settings.lr) : Schedule::cosine(*settings.lr, *settings.steps);
  schedule.warmup_steps = settings.warmup.value_or(schedule.warmup_steps);
  schedule.final_rate = settings.final_lr.value_or(schedule.final_rate);
  return schedule;
}

}  // namespace tessera::detail
