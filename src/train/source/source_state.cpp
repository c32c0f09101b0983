#include "train/source/source_state.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/file.hpp"
#include "formats/model_files.hpp"
#include "formats/weights/tensor_map.hpp"
#include "nn/adapted.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "tessera/models/presets.hpp"
#include "train/run/newest_model.hpp"

namespace tessera::detail {
namespace {

ModelSettings checked(ModelSettings settings) {
  check_settings(settings.all());
  settings.choose_dtype_for(settings.device_kind());
  return settings;
}

std::optional<Checkpoint> checkpoint_at(const std::optional<std::filesystem::path>& folder) {
  return folder && Checkpoint::is_at(*folder) ? std::optional(Checkpoint(*folder)) : std::nullopt;
}

/// Checkpoints and exports have a config, so a model of the user's gets one that says what is known of it.
ModelConfig own_config(const ModelSettings& settings, const ModelPlace& place, const OwnModel& own) {
  if (!own.create || own.vocabulary < 1 || own.max_positions < 1)
    throw InputError("own_model needs `create`, and a `vocabulary` and `max_positions` of at least 1");
  if (!settings.overrides->empty()) throw InputError("--set changes a config, which own_model does not read");
  if (place.folder) return ModelConfig::read(*place.folder);
  if (!place.name.empty()) {
    throw InputError(fmt::format("--model: '{}' is no folder or hub id. Leave it out to start own_model at random.",
                                 *settings.model));
  }
  return ModelConfig::parse(fmt::format(R"({{"model_type":"custom","vocab_size":{}}})", own.vocabulary), "own_model");
}

ModelConfig config_at(const ModelSettings& settings, const ModelPlace& place, const SourceOptions& options) {
  if (options.own_model) return own_config(settings, place, *options.own_model);
  const ModelConfig config = place.folder ? ModelConfig::read(*place.folder) : preset_named(place.name, options);
  return options.registry.with_settings(config, place.overrides(settings));
}

ModelFacts facts_at(const ModelPlace& place) {
  if (!place.adapter || !place.adapter->record()) return place.folder ? facts_of(*place.folder) : ModelFacts();
  ModelFacts facts = facts_of(place.adapter->folder());
  facts.untrained = place.folder && facts_of(*place.folder).untrained;
  return facts;
}

ModelDescription description_of(const ModelConfig& config, const SourceOptions& options) {
  if (!options.own_model) return options.registry.describe(config);
  return {.config = FamilyConfig(config.json()),
          .vocab_size = options.own_model->vocabulary,
          .max_positions = options.own_model->max_positions};
}

}  // namespace

DType dtype_named(const std::string& name) {
  if (name == "fp8") return DType::e4m3;
  return name == "bfloat16" ? DType::bfloat16 : name == "float16" ? DType::float16 : DType::float32;
}

SourceState::SourceState(ModelSettings given, SourceOptions chosen)
    : settings(checked(std::move(given))),
      options(std::move(chosen)),
      mesh(Mesh::parse(*settings.mesh)),
      quantization(*settings.quantization),
      place(find_model(settings, options)),
      checkpoint(checkpoint_at(place.folder)),
      facts(facts_at(place)),
      config(config_at(settings, place, options)),
      text(std::make_shared<TextChoice>(settings, place, options.reporter)),
      description(description_of(config, options)) {
  settings.quantization.assume(quantization.setting());
}

ModelSource SourceState::with_precision(const ModelSettings& other) const {
  const auto state = std::make_shared<SourceState>(*this);
  state->settings.dtype = other.dtype;
  state->settings.quantization = other.quantization;
  state->settings.dispatch = other.dispatch;
  state->quantization = QuantizationChoice(*other.quantization);
  return ModelSource(state);
}

ModelSource SourceState::with_layers(std::int64_t layers) const {
  const auto state = std::make_shared<SourceState>(*this);
  state->config = options.registry.with_layers(config, layers);
  state->description = description_of(state->config, options);
  return ModelSource(state);
}

bool SourceState::has_weights() const {
  return checkpoint || (place.folder && WeightFolder::has_weights(*place.folder));
}

std::uint64_t SourceState::weights_seed() const {
  return place.adapter && place.adapter->record() ? place.adapter->record()->seed : *settings.seed;
}

void SourceState::require_fetched() const {
  if (place.hub && !options.fetch_weights)
    throw InputError(fmt::format("{} was opened without `fetch_weights`, so it can only be planned", *settings.model));
}

bool SourceState::stores_predictors() const {
  const std::string& name = description.prediction_marker;
  if (name.empty()) return false;
  if (checkpoint) return checkpoint->contains(model_group, name);
  return has_weights() && TensorCatalog(*place.folder).contains(name);
}

bool SourceState::stores_all(const LanguageModel& model) const {
  if (checkpoint) {
    return std::ranges::all_of(without_factors(model),
                               [&](const auto& entry) { return checkpoint->contains(model_group, entry.path); });
  }
  return has_weights() && has_all_weights(model, *place.folder, config);
}

bool SourceState::sets_stop_ids() const {
  return std::ranges::any_of(place.overrides(settings), [](const std::string& assignment) {
    return assignment.find("eos_token_id=") != std::string::npos;
  });
}

std::vector<std::int32_t> SourceState::stop_ids() const {
  const bool has_own = place.adapter && entry_exists(place.adapter->folder() / model_files::generation_config);
  const auto folder = has_own ? place.adapter->folder() : place.folder;
  return !folder || sets_stop_ids() ? config.end_of_sequence_ids() : read_stop_ids(*folder, config);
}

DelayedRanges SourceState::delayed_ranges(const LanguageModel& model) const {
  const std::optional<Checkpoint>& newest =
      place.adapter && place.adapter->record() ? place.adapter->checkpoint() : checkpoint;
  return newest ? delayed_ranges_in(*newest, optimizer_group, model) : facts.delayed_ranges;
}

void SourceState::explain_weights(const Rank& rank) const {
  const std::string& name = place.name;
  if (!rank.is_first() || name.empty()) return;
  if (place.adapter) note(rank, fmt::format("applying the adapter {} to {}", place.adapter->folder().string(), name));
  if (!has_weights()) {
    note(rank,
         fmt::format("{} {}, so they are random (seed {})", name,
                     place.folder ? "has no weights" : "is a preset and has no weights", weights_seed()) +
             (!place.folder && preset_hub_id(name, options.registry) ? "; --pretrained downloads the published ones"
                                                                     : ""));
  } else if (!place.hub && *place.folder != name) {
    note(rank, fmt::format("{} has no export of its newest step, so the weights are those of {}", name,
                           place.folder->string()));
  }
}

void SourceState::note(const Rank& rank, const std::string& line) const {
  if (rank.is_first()) options.reporter.note(line);
}

}  // namespace tessera::detail
