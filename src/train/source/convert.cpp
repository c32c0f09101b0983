// A source's exports outside a run.
#include <fmt/format.h>

#include "formats/output/places.hpp"
#include "nn/adapted.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/adapter_base.hpp"
#include "train/source/export.hpp"

namespace tessera {
namespace {

/// Prediction modules are converted with the rest if they are whole. Parts of one are only carried over.
std::unique_ptr<LanguageModel> model_to_convert(Rank& rank, const ModelSource& source) {
  const auto& state = detail::SourceState::of(source);
  if (!state.description.prediction_modules.empty()) {
    auto model = source.create(rank, {.prediction_weight = 1});
    if (state.stores_all(*model)) return model;
  }
  return source.create(rank);
}

/// A run's folder takes an export of that run. Any other model would hide the run, and so must be asked for.
void require_room_for_model(const ModelSource& source, const ExportSettings& output) {
  check_settings(ExportSettings(output).all());
  require_model_destination(*output.out);
  std::error_code ignored;
  const bool has_run = !CheckpointFolder::steps_in(detail::checkpoints_of(*output.out)).empty();
  if (has_run && !*output.overwrite && !std::filesystem::equivalent(*source.settings().model, *output.out, ignored)) {
    throw InputError(fmt::format("--out: {} holds a run. Replace its model with --overwrite, or choose another folder.",
                                 *output.out));
  }
  detail::require_vacancy(source, output, has_run && *output.overwrite);
}

/// What an export has besides its weights. Only the first rank, which writes, has the files.
struct ExportExtras {
  detail::CompanionFiles companions;
  detail::ModelFacts facts;

  ExportExtras(Rank& rank, const ModelSource& source, const ExportSettings& output) {
    const auto& state = detail::SourceState::of(source);
    facts = state.facts;
    if (state.text->names_tokenizer()) facts.reads_bytes = state.text->takes_bytes();
    detail::together(rank, [&] {
      if (!rank.is_first()) return;
      require_room_for_model(source, output);
      companions = detail::companions_of(source, output);
      detail::supersede_checkpoints(facts, *output.out);
    });
  }
};

}  // namespace

SaveSummary ModelSource::save(const LanguageModel& model, const ExportSettings& output) const {
  ExportExtras extras(model.rank(), *this, output);
  // The weights may have been trained since they were random, and then on bytes if there is no tokenizer.
  extras.facts.reads_bytes |= start() == Start::from_scratch && state_->text->takes_bytes();
  extras.facts.untrained = false;
  extras.facts.delayed_ranges = detail::delayed_ranges_of(model);
  SaveOptions how = detail::save_options(output, extras.companions, extras.facts);
  if (folder()) how.source = detail::tensor_source_in(*folder());
  SaveSummary summary = save_model(model, config(), *output.out, how);
  detail::note_export(*this, model.rank(), summary);
  return summary;
}

SaveSummary ModelSource::save(const LanguageModel& model, const std::filesystem::path& folder) const {
  ExportSettings output;
  output.out = folder.string();
  return save(model, output);
}

void ModelSource::save_adapter(const LanguageModel& model, const ExportSettings& output,
                               const ConvertOptions& layout) const {
  detail::require_apart_from_base(*state_, *output.out);
  ExportExtras extras(model.rank(), *this, output);
  extras.facts.untrained = false;
  // A conversion's model has only the adapter's values.
  if (amax_histories(model).size() > 0) extras.facts.delayed_ranges = detail::delayed_ranges_of(model);
  const detail::AdapterRecord base = detail::record_of_base(*state_);
  AdapterSaveOptions how = detail::adapter_save_options(output, extras.companions, extras.facts, base);
  how.stack_experts = layout.stack_experts;
  how.multimodal_names = layout.multimodal_names;
  tessera::save_adapter(model, *output.out, how);
}

Conversion ModelSource::convert(Rank& rank, const ExportSettings& output, const ConvertOptions& options) const {
  const std::optional<Checkpoint>& checkpoint = state_->checkpoint;
  const std::optional<detail::StoredAdapter>& adapter = state_->place.adapter;
  const std::optional<Checkpoint>& newest = adapter ? adapter->checkpoint() : checkpoint;
  if (newest && newest->values().contains(detail::run_values::no_finite_loss))
    throw InputError(fmt::format("--model: {} gives no finite loss, and is not exported", *settings().model));
  state_->require_fetched();
  const auto model = model_to_convert(rank, *this);
  if (adapter) adapter->load(*model);
  if (!options.merge_adapter) {
    save_adapter(*model, output, options);
    return {adapter_parameters(*model).weight_count()};
  }
  if (state_->place.is_adapters_base) detail::require_apart_from_base(*state_, *output.out);
  ExportExtras extras(rank, *this, output);
  state_->explain_weights(rank);
  extras.facts.untrained = start() == Start::from_scratch && !adapter;
  extras.facts.delayed_ranges = state_->delayed_ranges(*model);

  SaveOptions how = detail::save_options(output, extras.companions, extras.facts);
  if (folder()) how.source = detail::tensor_source_in(*folder());
  how.fp8_block = options.fp8_block;
  how.stack_layers = options.stack_layers;
  how.stack_experts = options.stack_experts;
  FillParameters give_values;
  if (checkpoint) give_values = [&](const ParameterList& part) { checkpoint->load(detail::model_group, part); };
  if (!has_weights()) give_values = [&](const ParameterList& part) { initialize(part, state_->weights_seed()); };
  Conversion done{detail::without_factors(*model).weight_count(),
                  convert_model(*model, config(), *output.out, how, give_values)};
  detail::note_export(*this, rank, done.summary);
  return done;
}

}  // namespace tessera
