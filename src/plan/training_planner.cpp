#include "tessera/plan/training_planner.hpp"

#include <fmt/format.h>

#include "plan/model_outline.hpp"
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
  if (settings.data->empty()) settings.data = {"synthetic"};
  const TokenData data = source.open_data(settings);
  if (*settings.batch > most_tokens / data.length()) {
    throw InputError(fmt::format("a step of {} rows of {} tokens has more than the {} tokens that can be planned",
                                 *settings.batch, data.length(), most_tokens));
  }
  using enum TokenBatch::Contents;
  return {.rows = *settings.batch,
          .length = data.length(),
          .contents = data.batch(0, 1).has_segments() ? shape_with_segments : shape};
}

std::vector<Mesh> meshes_to_try(const std::string& fixed, int devices) {
  std::vector<Mesh> meshes = meshes_of(devices, Mesh::parse(fixed));
  // A `Mesh` forgets an axis of size 1, but whoever names one wants it to stay so.
  for (const Name& axis : Mesh::standard_axes - Mesh::parse(fixed).active_axes()) {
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
Training TrainingPlanner::training_of(const ModelSource& source) const {
  return [this, source](Rank& rank, const PlanSteps& run) {
    detail::Learner learner(rank, source, settings_, options_);
    source.fill(learner.model());
    learner.make_objective();
    const TokenBatch batch = options_.data ? options_.data->read(rank, 0, *settings_.batch) : batch_;
    run(learner.model(), [&] {
      learner.step(batch, 1, settings_.lr.value_or(0));
      take_quantization_metrics(rank);
      on_any_rank(rank, false);
    });
  };
}

// None if planning so many meshes in full is quick, or hardly slower.
std::optional<ShortVersions> TrainingPlanner::short_versions(std::int64_t meshes) const {
  constexpr std::int64_t layers_planned_quickly = 3000;
  const auto& state = detail::SourceState::of(source_);
  const std::int64_t depth = state.description.layers;
  if (meshes * depth <= layers_planned_quickly) return std::nullopt;
  Rank rank = Rank::dry_run({});
  const auto outline_of = [&](const ModelSource& version) {
    return detail::ModelOutline(*detail::model_to_train(rank, version, settings_, options_),
                                detail::SourceState::of(version).description.layers);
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
  return ShortVersions{training_of(shorter), training_of(longer), layers->repeats};
}

Plan TrainingPlanner::plan() const { return plan(Mesh::parse(*settings_.mesh)); }

Plan TrainingPlanner::plan(const Mesh& mesh) const { return plan_training(mesh, training_of(source_), hardware_); }

std::vector<Plan> TrainingPlanner::search(int devices, const MeshSearch& how) const {
  const std::vector<Mesh> meshes = meshes_to_try(*settings_.mesh, devices);
  SearchOptions options{.threads = *settings_.threads > 0 ? static_cast<int>(*settings_.threads) : available_threads()};
  if (how.on_progress) {
    options.on_planned = [&](std::int64_t done) { how.on_progress(done, std::ssize(meshes)); };
    options.on_planned(0);
  }
  if (!how.exact) options.short_versions = short_versions(std::ssize(meshes));
  std::vector<Plan> plans = rank_meshes(meshes, training_of(source_), hardware_, options);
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
