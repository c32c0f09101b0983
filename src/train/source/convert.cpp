// A source's exports outside a run.
#include <fmt/format.h>

#include "formats/output/places.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/run/newest_model.hpp"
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

Conversion ModelSource::convert(Rank& rank, const ExportSettings& output, const ConvertOptions& options) const {
  const std::optional<Checkpoint>& checkpoint = state_->checkpoint;
  if (checkpoint && checkpoint->values().contains(detail::run_values::no_finite_loss))
    throw InputError(fmt::format("--model: {} gives no finite loss, and is not exported", *settings().model));
  state_->require_fetched();
  ExportExtras extras(rank, *this, output);
  const auto model = model_to_convert(rank, *this);
  state_->explain_weights(rank);
  extras.facts.untrained = start() == Start::from_scratch;
  extras.facts.delayed_ranges = state_->delayed_ranges(*model);

  SaveOptions how = detail::save_options(output, extras.companions, extras.facts);
  if (folder()) how.source = detail::tensor_source_in(*folder());
  how.fp8_block = options.fp8_block;
  how.stack_layers = options.stack_layers;
  how.stack_experts = options.stack_experts;
  FillParameters give_values;
  if (checkpoint) give_values = [&](const ParameterList& part) { checkpoint->load(detail::model_group, part); };
  if (!has_weights()) give_values = [&](const ParameterList& part) { initialize(part, *settings().seed); };
  Conversion done{ParameterList(*model).weight_count(), convert_model(*model, config(), *output.out, how, give_values)};
  detail::note_export(*this, rank, done.summary);
  return done;
}

}  // namespace tessera
