#include "train/trainer/run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "adapters/peft_writer.hpp"
#include "adapters/sites.hpp"
#include "formats/file.hpp"
#include "formats/weights/shared_save.hpp"
#include "nn/adapted.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/writer.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/adapter_base.hpp"
#include "train/source/export.hpp"
#include "train/trainer/run_record.hpp"
#include "train/trainer/stored_settings.hpp"

namespace tessera::detail {
namespace {

using Texts = std::vector<std::string>;

constexpr const char* updates_value = "optimizer_updates";
constexpr const char* dpo_value = "--objective dpo";

bool accepts_changed(const TrainSettings& settings, const std::string& what) {
  return std::ranges::count(*settings.accept_changed, what) > 0;
}

/// Returns the refusal for changes to the "model" or the "data" that were not accepted, or else adds a note on them.
std::string judge(const std::string& what, const Texts& changes, const TrainSettings& settings, Texts& notes) {
  if (changes.empty()) return "";
  const std::string text = fmt::format("the {} has changed: {}", what, fmt::join(changes, "; "));
  if (!accepts_changed(settings, what)) {
    return fmt::format("\n  {}. If that is meant, add --accept-changed {}.", text, what);
  }
  notes.push_back(text);
  return "";
}

/// A pipeline's cuts are balanced for that length, as in a plan.
RunSettings with_row_length(RunSettings settings, std::int64_t length) {
  settings.seq = length;
  return settings;
}

std::string optimizer_in(const Checkpoint& checkpoint) {
  const TrainSettings usual;
  const std::string_view name = usual.optimizer.info().name;
  return checkpoint.values().contains(name) ? checkpoint.values().get<std::string>(name) : *usual.optimizer;
}

/// The parameters that the checkpoint has, or else those that it lacks.
std::vector<NamedParameter> select(const ParameterList& parameters, const Checkpoint& checkpoint, const char* group,
                                   bool stored) {
  std::vector<NamedParameter> selected(parameters.begin(), parameters.end());
  std::erase_if(selected,
                [&](const NamedParameter& entry) { return checkpoint.contains(group, entry.path) != stored; });
  return selected;
}

}  // namespace

Run::Run(Rank& rank, const RunInputs& inputs, RunSettings settings)
    : inputs_(inputs),
      settings_(std::move(settings)),
      source_(SourceState::of(inputs.source).with_precision(settings_)),
      schedule_(schedule_of(settings_)),
      learner_(rank, source_, with_row_length(settings_, inputs.training.length), inputs.options) {
  if (*settings_.accumulate > *settings_.batch) {
    throw InputError(fmt::format("--accumulate: a batch of {} cannot be cut into {} microbatches", *settings_.batch,
                                 *settings_.accumulate));
  }
}

std::unique_ptr<Run> Run::start(Rank& rank, const RunInputs& inputs) {
  auto run = std::make_unique<Run>(rank, inputs, inputs.settings);
  inputs.source.fill(run->model());
  if (const auto& checkpoint = SourceState::of(inputs.source).checkpoint) run->carry_predictors(*checkpoint);
  if (inputs.source.folder() && !has_adapters(run->model()))
    run->tensor_source_ = tensor_source_in(*inputs.source.folder());
  run->learner_.make_objective();
  return run;
}

std::unique_ptr<Run> Run::resume(Rank& rank, const RunInputs& inputs, const Checkpoint& checkpoint) {
  require_same_text(checkpoint, inputs.source);
  RunSettings settings = inputs.settings;
  const Texts of_data = data_changes(checkpoint, inputs);
  if (settings.epochs.has_value()) {
    Progress progress = progress_in(checkpoint);
    if (!of_data.empty()) progress.rows = 0;
    const std::int64_t batch =
        settings.batch.given() ? *settings.batch : checkpoint.values().get<std::int64_t>(settings.batch.info().name);
    settings.steps = steps_for(*settings.epochs, inputs.training.rows, batch, progress);
  }
  Texts notes = keep_settings(settings, checkpoint, !inputs.options.learning_rate);
  auto run = std::make_unique<Run>(rank, inputs, settings);

  Texts of_model = model_changes(checkpoint, inputs, run->model(), *settings.mtp_weight > 0);
  if (const std::string was = optimizer_in(checkpoint); was != *settings.optimizer)
    of_model.push_back(fmt::format("--optimizer was {} and is {}, which keeps other state", was, *settings.optimizer));
  if (const bool is_dpo = learns_preferences(settings); is_dpo != checkpoint.values().contains(dpo_value))
    of_model.push_back(fmt::format("--objective was {} and is {}", is_dpo ? "next-token" : "dpo", *settings.objective));
  std::string refusal = judge("model", of_model, settings, notes);
  refusal += judge("data", of_data, settings, notes);
  if (!refusal.empty()) throw InputError(fmt::format("cannot resume from {}:{}", checkpoint.path().string(), refusal));

  // The user's code may have changed the parameters in ways that no config shows.
  const bool has_own_parameters =
      inputs.options.source.own_model || inputs.options.prepare_model || inputs.options.optimizer;
  if (has_adapters(run->model())) fill_base(inputs.source, run->model());
  run->load(checkpoint, !of_model.empty() || (has_own_parameters && accepts_changed(settings, "model")), notes);
  if (!of_data.empty()) {
    run->progress_.rows = 0;
    notes.emplace_back("the data starts again at its beginning");
  }
  run->learner_.make_objective();
  run->load_reference(checkpoint, notes);
  if (inputs.options.hooks.on_resume) inputs.options.hooks.on_resume(run->state(), checkpoint);
  run->note(
      fmt::format("resuming after step {}, with the weights of {}", checkpoint.step(), checkpoint.path().string()));
  for (const std::string& text : notes) run->note("  " + text);
  return run;
}

void Run::load(const Checkpoint& checkpoint, bool model_changed, Texts& notes) {
  if (model_changed) {
    const Texts dropped = checkpoint.load(model_group, select(own_parameters(), checkpoint, model_group, true));
    checkpoint.load(optimizer_group, select(learner_.optimizer(), checkpoint, optimizer_group, true));
    const std::vector<NamedParameter> added = select(own_parameters(), checkpoint, model_group, false);
    initialize(added, *settings_.seed);
    if (!added.empty())
      notes.push_back(fmt::format("{} new parameters start afresh, such as {}", added.size(), added[0].path));
    if (!dropped.empty())
      notes.push_back(fmt::format("{} parameters are dropped, such as {}", dropped.size(), dropped[0]));
  } else {
    const ModelDescription& description = SourceState::of(source_).description;
    for (const std::string& path : checkpoint.load(model_group, own_parameters())) {
      if (description.is_prediction_parameter(path)) continue;
      throw InputError(fmt::format("cannot resume from {}:{}", checkpoint.path().string(),
                                   judge("model", {"it no longer has " + path}, settings_, notes)));
    }
    // Delayed scales start afresh if the run had another recipe.
    const std::vector<NamedParameter> fresh = select(amax_histories(model()), checkpoint, optimizer_group, false);
    const ParameterList all(learner_.optimizer());
    std::vector<NamedParameter> kept(all.begin(), all.end());
    std::erase_if(kept, [&](const NamedParameter& entry) {
      return std::ranges::count(fresh, entry.path, &NamedParameter::path) > 0;
    });
    checkpoint.load(optimizer_group, kept);
  }
  learner_.optimizer().set_updates(checkpoint.values().get<std::int64_t>(updates_value));
  progress_ = progress_in(checkpoint);
  carry_predictors(checkpoint);
  tensor_source_ = tensor_source_in(checkpoint.path());
}

void Run::load_reference(const Checkpoint& checkpoint, Texts& notes) const {
  const ParameterList reference = learner_.reference_parameters();
  const std::vector<NamedParameter> stored = select(reference, checkpoint, reference_group, true);
  checkpoint.load(reference_group, stored);
  if (stored.empty() && reference.size() > 0) notes.emplace_back("DPO's reference is the model as it is now");
}

ParameterList Run::own_parameters() const {
  return has_adapters(model()) ? adapter_parameters(model()) : ParameterList(model());
}

void Run::carry_predictors(const Checkpoint& checkpoint) {
  const ModelDescription& description = SourceState::of(source_).description;
  if (description.prediction_modules.empty() || *settings_.mtp_weight > 0 || has_adapters(model())) return;
  if (!checkpoint.contains(model_group, description.prediction_marker)) return;
  carried_ = select(*source_.create(model().rank(), {.prediction_weight = 1}), checkpoint, model_group, true);
  std::erase_if(carried_,
                [&](const NamedParameter& entry) { return !description.is_prediction_parameter(entry.path); });
  checkpoint.load(model_group, carried_);
}

ParameterList Run::stored_parameters() const {
  const ParameterList own = own_parameters();
  std::vector<NamedParameter> all(own.begin(), own.end());
  if (carried_.empty()) return all;
  // A model with prediction modules names its tables under those too.
  const ParameterList whole(*source_.create(model().rank(), {.prediction_weight = 1}));
  for (NamedParameter& entry : all) {
    const auto twin = std::ranges::find(whole, entry.path, &NamedParameter::path);
    if (twin != whole.end()) entry.aliases = twin->aliases;
  }
  all.insert(all.end(), carried_.begin(), carried_.end());
  return all;
}

bool Run::reads_bytes() const {
  const SourceState& source = SourceState::of(source_);
  const bool is_text = (inputs_.tokens && inputs_.tokens->is_text()) || (inputs_.pairs && inputs_.pairs->is_text());
  return source.text->takes_bytes() && (is_text || source.text->names_tokenizer() || source.facts.reads_bytes);
}

void Run::note(const std::string& text) const { SourceState::of(source_).note(model().rank(), text); }

void Run::note_quantization() const { detail::note_quantization(source_, model(), decoder_options(settings_)); }

HeldRows Run::next_batch() {
  const auto read = [this](std::int64_t first_row) {
    return learner_.read(inputs_.training, first_row, *settings_.batch);
  };
  HeldRows rows = read_ahead_.valid() ? read_ahead_.get() : read(progress_.rows);
  // A loader of the user's need not expect to run beside the step and its hooks.
  if (!inputs_.options.data && progress_.step + 1 < *settings_.steps)
    read_ahead_ = std::async(std::launch::async, read, progress_.rows + *settings_.batch);
  return rows;
}

StepReport Run::step(const HeldRows& batch) {
  const auto& own_rate = inputs_.options.learning_rate;
  const std::int64_t step = progress_.step + 1;
  StepReport report = learner_.step(batch, step, own_rate ? own_rate(step, settings_) : schedule_.rate(step));
  progress_.step = step;
  progress_.rows += *settings_.batch;
  if (report.result.empty) return report;
  progress_.loss = report.loss;
  progress_.skipped_in_a_row = report.result.applied ? 0 : progress_.skipped_in_a_row + 1;
  return report;
}

void Run::capture(RunFolder& folder) {
  if (has_adapters(model())) {
    require_whole_adapter(model(), dtype_named(*settings_.weights));
    together(model().rank(), [&] {
      require_apart_from_base(SourceState::of(source_), *settings_.out);
      base_ = model().rank().is_first() ? record_of_base(SourceState::of(source_)) : AdapterRecord();
    });
  }
  if (!tensor_source_) return;
  together(model().rank(), [&] {
    if (model().rank().is_first())
      record_source(stored_parameters(), source_.config(), *tensor_source_, folder.source_copy());
  });
  tensor_source_ = folder.source_copy();
}

SaveSizes Run::save_sizes() const {
  const ParameterList weights = stored_parameters();
  const std::int64_t beside = inputs_.companions.bytes() + (tensor_source_ ? InputFile(*tensor_source_).size() : 0);
  // FP8 exports keep their tables and vectors in a wider type.
  const std::int64_t each = std::max<std::int64_t>(size_of(dtype_named(*settings_.weights)), 2);
  return {.checkpoint = stored_bytes(weights) + stored_bytes(learner_.optimizer()) +
                        stored_bytes(learner_.reference_parameters()) + beside,
          .exported = *settings_.no_export ? 0 : weights.weight_count() * each + beside};
}

CheckpointContents Run::contents_to_save(std::vector<std::int64_t> timed_steps, bool has_finite_loss, bool calls_hook) {
  progress_.timed_steps = std::move(timed_steps);
  std::optional<AdapterRecord> adapter = base_;
  if (adapter) adapter->modules = AdapterSites(model()).specs();
  CheckpointContents contents{.groups = {{model_group, stored_parameters()}, {optimizer_group, learner_.optimizer()}},
                              .values = record_run(inputs_, settings_, progress_, own_parameters()),
                              .add_files = [this, adapter](const std::filesystem::path& checkpoint) {
                                if (adapter) adapter->write(checkpoint);
                                source_.config().write(checkpoint);
                                inputs_.companions.write_flat(checkpoint);
                              }};
  if (const ParameterList reference = learner_.reference_parameters(); reference.size() > 0)
    contents.groups.push_back({reference_group, reference});
  if (tensor_source_) contents.copied_files[source_record] = *tensor_source_;
  contents.values.set(updates_value, learner_.optimizer().updates())
      .set(run_values::reads_bytes, reads_bytes() ? 1 : 0);
  if (learns_preferences(settings_)) contents.values.set(dpo_value, 1);
  if (!has_finite_loss) contents.values.set(run_values::no_finite_loss, 1);
  if (const auto& hook = inputs_.options.hooks.on_save; hook && calls_hook) {
    together(model().rank(), [&] {
      CheckpointContents own;
      hook(state(), own);
      add_own_contents(own, contents);
    });
  }
  changes_when_saved_ = model().rank().tape().parameter_changes;
  return contents;
}

void Run::export_model(const RunFolder& folder) const {
  const ModelFacts facts{.row_length = inputs_.training.length,
                         .reads_bytes = reads_bytes(),
                         .delayed_ranges = delayed_ranges_of(model()),
                         .step = progress_.step,
                         .replacement = folder.replacement()};
  if (base_)
    return save_adapter(model(), *settings_.out, adapter_save_options(settings_, inputs_.companions, facts, *base_));
  SaveOptions how = save_options(settings_, inputs_.companions, facts);
  how.source = tensor_source_;
  Rank& rank = model().rank();
  // A hook may have changed the weights since the checkpoint.
  if (rank.mesh().size() == 1 || on_any_rank(rank, changes_when_saved_ != rank.tape().parameter_changes))
    return note_export(source_, rank, save_model(stored_parameters(), source_.config(), *settings_.out, how));

  std::optional<Checkpoint> checkpoint;
  const auto fill = [&](const ParameterList& wanted) {
    if (!checkpoint) checkpoint.emplace(CheckpointFolder::path_of(folder.checkpoints_path(), progress_.step));
    checkpoint->load(model_group, wanted);
  };
  note_export(source_, rank,
              save_model_in_shares(stored_parameters(), source_.config(), *settings_.out, how, fill, together));
}

}  // namespace tessera::detail
