#include "tessera/plan/training_planner.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "plan/climb.hpp"
#include "plan/extrapolation.hpp"
#include "plan/model_outline.hpp"
#include "plan/stages.hpp"
#include "plan/tuning.hpp"
#include "tessera/quant/metrics.hpp"
#include "train/source/source_state.hpp"
#include "train/trainer/learner.hpp"
#include "train/trainer/run_settings.hpp"

namespace tessera {
namespace {

TrainSettings settings_to_plan(TrainSettings settings, const TrainerOptions& options, const Hardware& hardware) {
  detail::check_run(settings, options);
  settings.choose_dtype_for(hardware.kind);
  return settings;
}

SourceOptions without_weights(SourceOptions options) {
  options.fetch_weights = false;
  return options;
}

/// With data, the rows are as long as a run would make them, and carry segments if its rows would.
TokenBatch batch_shape(const ModelSource& source, TrainSettings settings) {
  constexpr std::int64_t most_tokens = std::int64_t{1} << 28;
  const std::int64_t sides = detail::learns_preferences(settings) ? 2 : 1;
  if (sides == 2 && !settings.data->empty() && !settings.is_synthetic()) {
    settings.seq = source.open_preferences(settings).length();
    settings.data = {"synthetic"};
  }
  if (settings.data->empty()) settings.data = {"synthetic"};
  const TokenData data = source.open_data(settings);
  if (*settings.batch * sides > most_tokens / data.length()) {
    throw InputError(fmt::format("a step of {} sequences of {} tokens has more than the {} tokens that can be planned",
                                 *settings.batch, data.length(), most_tokens));
  }
  using enum TokenBatch::Contents;
  return {.rows = *settings.batch * sides,
          .length = data.length(),
          .contents = data.batch(0, 1).has_segments() ? shape_with_segments : shape,
          .rows_per_example = sides};
}

/// The first and the last stage stand for themselves, and the earliest with the most layers for the others.
int stand_in_for(int stage, int stages, const std::vector<std::int64_t>& cuts) {
  if (stage + 1 == stages) return stage;
  std::vector<std::int64_t> layers(stages);
  for (std::size_t chunk = 0; chunk < cuts.size(); ++chunk) layers[chunk % stages] += cuts[chunk];
  return static_cast<int>(std::max_element(layers.begin() + 1, layers.end() - 1) - layers.begin());
}

std::vector<Mesh> meshes_to_try(const std::string& fixed, int devices, std::int64_t layers) {
  const Mesh given = Mesh::parse(fixed);
  std::vector<Mesh> meshes = meshes_of(devices, given);
  for (int stages = 2; stages <= layers && fixed.find("stage") == std::string::npos; ++stages) {
    if (devices / given.size() % stages == 0)
      std::ranges::copy(meshes_of(devices, given.with_size(Mesh::stage_axis, stages)), std::back_inserter(meshes));
  }
  // A `Mesh` forgets an axis of size 1, but whoever names one wants it to stay so.
  for (const Name& axis : Mesh::standard_axes - given.active_axes()) {
    if (fixed.find(to_string(axis)) == std::string::npos) continue;
    std::erase_if(meshes, [&](const Mesh& mesh) { return mesh.size(axis) > 1; });
  }
  return meshes;
}

}  // namespace

TrainingPlanner::TrainingPlanner(TrainSettings settings, TrainerOptions options, Hardware hardware)
    : settings_(settings_to_plan(std::move(settings), options, hardware)),
      options_(std::move(options)),
      hardware_(std::move(hardware)),
      source_(settings_, without_weights(options_.source)),
      batch_(options_.data ? TokenBatch() : batch_shape(source_, settings_)) {
  hardware_.unordered_sums |= *settings_.unordered_sums;
  detail::choose_balancing(settings_, source_);
  settings_.seq.assume(options_.data ? options_.data->length : batch_.length);
}

std::vector<std::string> TrainingPlanner::parameter_paths() const {
  Rank rank = Rank::dry_run({});
  std::vector<std::string> paths;
  for (const NamedParameter& entry : ParameterList(*detail::model_to_train(rank, source_, settings_, options_)))
    paths.push_back(entry.path);
  return paths;
}

// All that a run does in a step but keep records.
Plan TrainingPlanner::plan_directly(const ModelSource& source, const Mesh& mesh, const MemoryChoices& choices,
                                    std::int64_t rows, bool few_stages) const {
  TrainSettings settings = settings_;
  settings.remat = choices.remat;
  settings.zero1 = choices.zero1;
  settings.accumulate = choices.accumulate;
  settings.batch_split = choices.batch_split;
  settings.pipeline_schedule = "interleaved";  // With one chunk, that is 1F1B.
  settings.pipeline_chunks = choices.pipeline_chunks;
  std::vector<std::int64_t> cuts;
  const TrainingData shapes{[this](const Rank& /*rank*/, std::int64_t /*first*/, std::int64_t count) {
    return batch_.slice(0, count * batch_.rows_per_example);
  }};
  const auto training = [&](Rank& rank, const PlanSteps& run) {
    detail::Learner learner(rank, source, settings, options_);
    cuts = learner.model().pipeline_cuts();
    settings.pipeline_cuts = fmt::to_string(fmt::join(cuts, ","));  // The next stage need not choose them again.
    source.fill(learner.model());
    learner.make_objective();
    const detail::HeldRows batch = learner.read(options_.data ? *options_.data : shapes, 0, rows);
    run(learner.model(), [&] {
      learner.step(batch, 1, settings.lr.value_or(0));
      take_quantization_metrics(rank);
      on_any_rank(rank, false);
    });
  };
  const detail::StandIn stand_in = [&](int stage) { return stand_in_for(stage, mesh.stages(), cuts); };
  Plan plan = detail::plan_stages(mesh, training, hardware_, few_stages ? stand_in : nullptr);
  plan.pipeline_cuts = cuts;
  return plan;
}

// From the third on, equal microbatches each add the same time and traffic, and no memory. The second nearly does.
Plan TrainingPlanner::plan_of(const ModelSource& source, const Mesh& mesh, const MemoryChoices& choices,
                              bool roughly) const {
  const std::int64_t count = choices.accumulate, rows = *settings_.batch, few = roughly ? 1 : 2;
  const auto with = [&](std::int64_t microbatches) {
    MemoryChoices fewer = choices;
    fewer.accumulate = microbatches;
    return plan_directly(source, mesh, fewer, rows * microbatches / count, roughly && mesh.stages() > 1);
  };
  const bool is_direct = count <= 2 * few + 1 || rows % count != 0 || options_.data || mesh.stages() > 1;
  Plan plan = with(is_direct ? count : few + 1);
  if (!is_direct) {
    Plan whole = detail::extrapolate(with(few), plan, count - few);
    plan.seconds = whole.seconds;
    plan.collectives = std::move(whole.collectives);
    plan.kernels = std::move(whole.kernels);
  }
  plan.choices = choices;
  return plan;
}

// None if planning in full is hardly slower.
auto TrainingPlanner::short_sources() const -> std::optional<ShortSources> {
  const auto& state = detail::SourceState::of(source_);
  const std::int64_t depth = state.description.layers;
  Rank rank = Rank::dry_run({});
  const auto outline_of = [&](const ModelSource& version) {
    return detail::ModelOutline(*detail::model_to_train(rank, version, settings_, options_),
                                detail::SourceState::of(version).description);
  };
  const detail::ModelOutline whole = outline_of(source_);
  const std::optional<detail::RepeatingLayers> layers = whole.repeating_layers();
  if (!layers || 2 * (2 * layers->first + layers->period) > depth) return std::nullopt;
  const ModelSource shorter = state.with_layers(layers->first);
  const ModelSource longer = state.with_layers(layers->first + layers->period);
  try {
    if (!outline_of(shorter).shortens(whole) || !outline_of(longer).shortens(whole)) return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // A pattern or a list names a layer that is gone.
  }
  return ShortSources{shorter, longer, layers->repeats};
}

Plan TrainingPlanner::plan() const { return plan(Mesh::parse(*settings_.mesh)); }

Plan TrainingPlanner::plan(const Mesh& mesh) const { return plan(mesh, detail::choices_of(settings_)); }

Plan TrainingPlanner::plan(const Mesh& mesh, const MemoryChoices& choices) const {
  if (choices.accumulate < 1) throw InputError("plan: a step has at least one microbatch");
  return plan_of(source_, mesh, choices, /*roughly=*/false);
}

std::vector<Plan> TrainingPlanner::search(int devices, const MeshSearch& how) const {
  const std::int64_t layers = detail::SourceState::of(source_).description.layers;
  const std::vector<Mesh> meshes = meshes_to_try(*settings_.mesh, devices, layers);
  const std::int64_t planned =
      how.exact ? std::ssize(meshes) : std::min(std::ssize(meshes), detail::most_meshes_planned);
  SearchOptions options{.threads = *settings_.threads > 0 ? static_cast<int>(*settings_.threads) : available_threads()};
  if (how.on_progress) {
    options.on_planned = [&](std::int64_t done) { how.on_progress(done, planned); };
    options.on_planned(0);
  }
  constexpr std::int64_t layers_planned_quickly = 3000;
  const bool is_long = !how.exact && std::ssize(meshes) * layers > layers_planned_quickly;
  const std::optional<ShortSources> shortened = is_long ? short_sources() : std::nullopt;
  const auto tuned = [&](const Mesh& mesh) {
    return detail::Tuning(settings_, mesh, hardware_).best([&](const MemoryChoices& choices) {
      if (mesh.stages() > 1 || !shortened) return plan_of(source_, mesh, choices, is_long && mesh.stages() > 1);
      return detail::extrapolate(plan_of(shortened->shorter, mesh, choices, /*roughly=*/true),
                                 plan_of(shortened->longer, mesh, choices, /*roughly=*/true), shortened->repeats);
    });
  };
  const auto in_full = [&](const Plan& guess) {
    return detail::Tuning(settings_, guess.mesh, hardware_)
        .first_that_fits(guess.choices.value(),
                         [&](const MemoryChoices& choices) { return plan(guess.mesh, choices); });
  };
  std::vector<Plan> plans = detail::ranked_and_confirmed(
      planned < std::ssize(meshes) ? detail::climb(meshes, tuned, hardware_, options)
                                   : detail::plan_each(meshes, tuned, options.threads, options.on_planned),
      in_full, hardware_, options);
  if (!plans.empty()) return plans;
  std::string reason = "--mesh leaves no axis free for them";
  try {
    if (!meshes.empty()) plan(meshes.front());
  } catch (const LayoutError& refusal) {
    reason = fmt::format("of {} refusals, the first is {}", meshes.size(), refusal.what());
  }
  throw InputError(fmt::format("--devices: {} fits no mesh of {} devices; {}", *settings_.model, devices, reason));
}

}  // namespace tessera
