#include "train/trainer/run_inputs.hpp"

#include <fmt/format.h>

#include <map>

#include "formats/output/places.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/data/describe.hpp"
#include "train/run/newest_model.hpp"
#include "train/source/adapter_base.hpp"
#include "train/source/export.hpp"
#include "train/trainer/loader.hpp"
#include "train/trainer/preference_learning.hpp"
#include "train/trainer/run_adapter.hpp"
#include "train/trainer/run_logs.hpp"
#include "train/trainer/run_pairs.hpp"
#include "train/trainer/stored_settings.hpp"

namespace tessera::detail {
namespace {

/// "0.05" or "5%".
std::optional<double> share_spelled(const std::string& text) {
  std::error_code ignored;
  if (std::filesystem::exists(text, ignored)) return std::nullopt;
  if (!text.ends_with('%')) return parse_number<double>(text);
  return parse_number<double>(text.substr(0, text.size() - 1) + "e-2");
}

/// The real path of each file, with whether a folder or a glob has brought it in.
std::map<std::filesystem::path, bool> files_behind(const std::vector<std::string>& names) {
  std::map<std::filesystem::path, bool> files;
  for (const std::string& name : names) {
    for (const std::filesystem::path& file : DataSource::parse(name).files) {
      std::error_code error;
      const std::filesystem::path real = std::filesystem::canonical(file, error);
      if (!error) files[real] |= name != file.string() && !name.starts_with(file.string() + ':');
    }
  }
  return files;
}

/// Moves a `--validation` that is a number, and no file's name, to `held_out`.
void take_held_out_share(RunSettings& settings) {
  for (const std::string& text : *settings.validation) {
    settings.held_out = share_spelled(text);
    if (!settings.held_out) continue;
    if (settings.validation->size() > 1) throw InputError("--validation takes either one share or files");
    if (!(*settings.held_out > 0) || *settings.held_out >= 1)
      throw InputError(
          fmt::format("--validation: '{}' is neither a file nor a share between 0 and 1, such as 0.05", text));
  }
  if (settings.held_out) settings.validation = std::vector<std::string>();
}

/// Refuses a file that a folder or a glob puts in both `--data` and `--validation`. A resumed run cannot change its
/// data, and gets a note.
void require_validation_apart(const RunSettings& settings, bool is_resumed, const Reporter& reporter) {
  if (settings.validation->empty()) return;
  const std::map<std::filesystem::path, bool> training = files_behind(*settings.data);
  for (const auto& [file, is_listed] : files_behind(*settings.validation)) {
    const auto found = training.find(file);
    if (found == training.end() || !(is_listed || found->second)) continue;
    const std::string overlap = file.string() + " is in both --data and --validation";
    if (is_resumed) return reporter.note(overlap + ", so the validation loss is measured on training data");
    throw InputError(overlap + "; move it, or name the files of each");
  }
}

/// The setting that a run cannot do without and that has no value, or null.
const char* missing_input(const RunSettings& settings, const TrainerOptions& options) {
  if (settings.model->empty() && !options.source.own_model) return "--model";
  return settings.data->empty() && !options.data ? "--data" : nullptr;
}

/// Takes what the settings leave out from the checkpoint that is to be continued.
void complete_from(const Checkpoint& checkpoint, RunSettings& settings, const TrainerOptions& options) {
  namespace fs = std::filesystem;
  inherit_held_out(settings, checkpoint);
  if (missing_input(settings, options) != nullptr) inherit_settings(settings, checkpoint);
  const fs::path model = *settings.model, out = *settings.out;
  std::error_code ignored;
  const auto holds_model = [&](const fs::path& folder) { return fs::equivalent(model / "..", folder, ignored); };
  if (model.empty() || fs::equivalent(model, out, ignored)) {
    settings.model = checkpoint.path();
    // The checkpoint's copies of their files stand for these settings.
    for (AnySetting* setting : settings.with(OnResume::copied)) {
      if (checkpoint.values().contains(setting->info().name)) setting->give(setting->value());
    }
  } else if (Checkpoint::is_at(model) && !fs::equivalent(model, checkpoint.path(), ignored) &&
             (holds_model(checkpoint.path() / "..") || holds_model(checkpoints_of(out)))) {
    throw InputError(fmt::format(
        "--resume continues from {}, and --model names step {}. To branch off that step, choose another --out.",
        checkpoint.path().string(), Checkpoint(model).step()));
  }
}

void require_model_and_data(const RunSettings& settings, const TrainerOptions& options, bool has_checkpoint) {
  const char* missing = missing_input(settings, options);
  if (missing == nullptr) return;
  if (!*settings.resume) throw InputError(fmt::format("{} is required", missing));
  throw InputError(fmt::format("{} is required, since {} has no {}", missing, *settings.out,
                               has_checkpoint ? "record of it" : "whole checkpoint to take it from"));
}

void open_run_data(RunInputs& run, const Reporter& reporter) {
  const RunSettings& settings = run.settings;
  const std::int64_t vocabulary = run.source.vocabulary();
  if (run.options.validation) run.validation = checked_loader(*run.options.validation, "validation", vocabulary);
  const std::filesystem::path shared_folder = run.shared_folder();
  if (!run.options.data) run.tokens = run.source.open_data(settings, DataOptions().default_length, shared_folder);
  if (settings.held_out) {
    if (!run.tokens) throw InputError("--validation: a share cannot be held out of TrainerOptions::data; name files");
    const DataSplit split = run.tokens->split(*settings.held_out);
    run.tokens = split.training;
    if (!run.validation) run.validation = in_order(split.validation, split.validation.rows());
    reporter.note("holding out " + describe_rows(split.validation) + " for validation");
  }
  run.training = run.tokens ? in_epochs(*run.tokens, run.tokens->rows(), settings)
                            : checked_loader(run.options.data.value(), "data", vocabulary);
  if (run.validation || settings.validation->empty()) return;
  DataSettings held_out = settings;
  held_out.data = *settings.validation;
  try {
    const TokenData rows = run.source.open_data(held_out, run.training.length, shared_folder);
    run.validation = in_order(rows, rows.rows());
  } catch (const InputError& error) {
    if (settings.validation.given()) throw;
    reporter.note(fmt::format("{}. The run goes on without validation.", error.what()));
  }
}

}  // namespace

std::filesystem::path RunInputs::shared_folder() const {
  return settings.place().count > 1 && !settings.out->empty() ? checkpoints_of(*settings.out) : "";
}

RunInputs open_run(TrainSettings chosen, TrainerOptions options) {
  if (chosen.out.given()) require_model_destination(*chosen.out);
  check_run(chosen, options);
  RunSettings settings(std::move(chosen));
  take_held_out_share(settings);
  const std::optional<Checkpoint> resumed = *settings.resume ? checkpoint_to_resume(*settings.out) : std::nullopt;
  if (resumed) complete_from(*resumed, settings, options);
  require_model_and_data(settings, options, resumed.has_value());
  if (resumed) continue_adapter(*resumed, settings);
  chunks_per_stage(settings);  // Only now is the schedule known, which may be inherited.

  const ModelSource source(settings, options.source);
  static_cast<ModelSettings&>(settings) = source.settings();
  const Reporter reporter = on_first_process(options.source.reporter, settings);
  for (const std::vector<std::string>& inputs : {*settings.data, *settings.validation}) {
    source.require_apart("--metrics", *settings.metrics, inputs);
    source.require_apart("--trace", *settings.trace, inputs);
  }
  if (!resumed || settings.validation.given()) require_validation_apart(settings, resumed.has_value(), reporter);
  require_log_destinations(settings);
  if (!settings.out->empty() && (source.has_adapter() || describes_adapter(settings)))
    require_apart_from_base(SourceState::of(source), *settings.out);

  RunInputs run{std::move(settings), std::move(options), source};
  if (!run.settings.out->empty()) run.companions = companions_of(source, run.settings, resumed);
  learns_preferences(run.settings) ? open_run_pairs(run, reporter) : open_run_data(run, reporter);
  choose_defaults(run.settings, source, run.training.rows);
  return run;
}

}  // namespace tessera::detail
