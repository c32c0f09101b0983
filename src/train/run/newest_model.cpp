#include "train/run/newest_model.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "formats/model_files.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/output/places.hpp"
#include "formats/weight_files.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/formats/weight_folder.hpp"
#include "train/run/replacement.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

std::vector<std::int64_t> newest_first(const fs::path& checkpoints) {
  std::vector<std::int64_t> steps = CheckpointFolder::steps_in(checkpoints);
  std::ranges::reverse(steps);
  return steps;
}

std::optional<Checkpoint> newest_that_opens(const fs::path& checkpoints) {
  for (const std::int64_t step : newest_first(checkpoints)) {
    try {
      Checkpoint checkpoint(CheckpointFolder::path_of(checkpoints, step));
      require_finite_loss(checkpoint);
      return checkpoint;
    } catch (const DamagedCheckpoint&) {
      continue;
    }
  }
  return std::nullopt;
}

/// The file that lists an export's tensors, if the folder has an export.
std::optional<fs::path> export_listing(const fs::path& folder) {
  for (const char* name : {model_files::weights, model_files::weight_index}) {
    if (entry_exists(folder / model_files::config) && entry_exists(folder / name)) return folder / name;
  }
  if (entry_exists(folder / model_files::adapter_config) && entry_exists(folder / model_files::adapter_weights))
    return folder / model_files::adapter_weights;
  return std::nullopt;
}

bool is_as_new(const fs::path& listing, const std::optional<ExportRecord>& record, std::int64_t step,
               const fs::path& checkpoint) {
  if (record && record->facts.step) return *record->facts.step >= step;
  std::error_code ignored;
  return fs::last_write_time(listing, ignored) >= fs::last_write_time(checkpoint / model_files::config, ignored);
}

/// Another program may have saved its own weights over an export. One file of them tells.
bool describes_weights(const ExportRecord& record, const fs::path& folder) {
  const auto first = std::ranges::find_if(record.files, [](const auto& file) {
    return is_weight_file(file.first) && file.first != model_files::adapter_config;
  });
  return first == record.files.end() || record.wrote(folder, first->first);
}

bool has_diverged(const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  return values.contains(run_values::no_finite_loss) ||
         (values.contains(run_values::skipped_in_a_row) && values.get<std::int64_t>(run_values::skipped_in_a_row) > 0);
}

ModelFacts facts_of(const Checkpoint& checkpoint) {
  const CheckpointValues& values = checkpoint.values();
  if (!values.contains(run_values::row_length)) return {};
  // A run that does not say so is of a release that took text as bytes for any model without a tokenizer.
  const bool reads_bytes = values.contains(run_values::reads_bytes)
                               ? values.get<std::int64_t>(run_values::reads_bytes) != 0
                               : !has_tokenizer(checkpoint.path());
  return {.row_length = parse_number<std::int64_t>(values.get<std::string>(run_values::row_length)),
          .reads_bytes = reads_bytes};
}

}  // namespace

void require_finite_loss(const Checkpoint& checkpoint) {
  if (checkpoint.values().contains(run_values::no_finite_loss))
    throw DamagedCheckpoint(checkpoint.path().string() + ": its weights give no finite loss");
}

fs::path newest_model_in(const fs::path& folder, const Notify& notify) {
  if (Checkpoint::is_at(folder)) return folder;
  FolderChange::make_readable(folder);
  const std::optional<ExportRecord> record = ExportRecord::read(folder);
  const std::optional<fs::path> listing = export_listing(folder);
  const std::optional<fs::path> unpromoted = unpromoted_checkpoints(folder);
  if (listing && unpromoted) return folder;

  fs::path checkpoints = unpromoted.value_or(checkpoints_of(folder));
  if (const std::optional<std::int64_t> number = unfinished_replacement(folder)) {
    if (listing || !CheckpointFolder::steps_in(checkpoints).empty()) {
      notify(fmt::format("the run in {} has not finished, and so has not replaced the model",
                         replacement_folder(folder, *number).string()));
    } else {
      checkpoints = replacement_folder(folder, *number);
    }
  }
  std::optional<fs::path> diverged;
  std::optional<std::string> damage;
  for (const std::int64_t step : newest_first(checkpoints)) {
    fs::path path = CheckpointFolder::path_of(checkpoints, step);
    if (listing && is_as_new(*listing, record, step, path)) return folder;
    try {
      if (!has_diverged(Checkpoint(path))) return path;
      notify(fmt::format("passing over {}, where the run had diverged", path.string()));
      if (!diverged) diverged = path;
    } catch (const DamagedCheckpoint& error) {
      notify(damage.emplace(error.what()));
    }
  }
  if (listing) return folder;
  if (diverged)
    refuse(folder, "its run diverged before it had saved. To use those weights, name {}", diverged->string());
  if (damage) throw DamagedCheckpoint(*damage);
  const bool had_weights =
      record && std::ranges::any_of(record->files, [](const auto& file) { return is_weight_file(file.first); });
  if (had_weights && !WeightFolder::has_weights(folder))
    refuse(folder, "has lost the weights that its {} lists", model_files::export_record);
  return folder;
}

std::optional<Checkpoint> checkpoint_to_resume(const fs::path& out) {
  if (const auto number = unfinished_replacement(out)) return newest_that_opens(replacement_folder(out, *number));
  return newest_that_opens(unpromoted_checkpoints(out).value_or(checkpoints_of(out)));
}

ModelFacts facts_of(const fs::path& folder) {
  if (Checkpoint::is_at(folder)) return facts_of(Checkpoint(folder));
  if (const std::optional<ExportRecord> record = ExportRecord::read(folder))
    return describes_weights(*record, folder) ? record->facts : ModelFacts();
  const std::optional<Checkpoint> newest = newest_that_opens(checkpoints_of(folder));
  return newest ? facts_of(*newest) : ModelFacts();
}

void supersede_checkpoints(ModelFacts& facts, const fs::path& out) {
  const std::vector<std::int64_t> steps = newest_first(unpromoted_checkpoints(out).value_or(checkpoints_of(out)));
  facts.step = steps.empty() ? std::nullopt : std::optional(steps[0]);
  facts.replacement = finished_replacement(out);
}

}  // namespace tessera::detail
