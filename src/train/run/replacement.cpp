#include "train/run/replacement.hpp"

#include <fmt/format.h>

#include <set>

#include "formats/output/export_record.hpp"
#include "formats/output/places.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/train/checkpoint.hpp"
#include "train/checkpoint/removal.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view replacement_prefix = "replacement-";

/// The name that a finished replacement takes once the old checkpoints are gone.
fs::path promoted_folder(const fs::path& out) { return checkpoints_of(out) / "replacement-promoted"; }

std::set<std::int64_t> replacements_in(const fs::path& out) {
  std::set<std::int64_t> numbers;
  if (!is_folder(checkpoints_of(out))) return numbers;
  for (const std::string& name : list_folder(checkpoints_of(out))) {
    if (!name.starts_with(replacement_prefix)) continue;
    if (const auto number = parse_number<std::uint32_t>(name.substr(replacement_prefix.size())))
      numbers.insert(*number);
  }
  return numbers;
}

void remove_steps(const fs::path& folder) {
  remove_partial_checkpoints(folder);
  for (const std::int64_t step : CheckpointFolder::steps_in(folder))
    remove_checkpoint(CheckpointFolder::path_of(folder, step));
}

/// It stays if it holds anything but its lock.
void remove_emptied(const fs::path& folder) {
  remove_entry(folder / run_lock_name);
  std::error_code not_empty;
  fs::remove(folder, not_empty);
}

}  // namespace

fs::path replacement_folder(const fs::path& out, std::int64_t number) {
  return checkpoints_of(out) / fmt::format("{}{}", replacement_prefix, number);
}

std::int64_t finished_replacement(const fs::path& out) {
  return ExportRecord::read(out).value_or(ExportRecord()).facts.replacement;
}

std::optional<std::int64_t> unfinished_replacement(const fs::path& out) {
  const std::int64_t finished = finished_replacement(out);
  std::optional<std::int64_t> latest;
  for (const std::int64_t number : replacements_in(out)) {
    if (number > finished && !CheckpointFolder::steps_in(replacement_folder(out, number)).empty()) latest = number;
  }
  return latest;
}

std::int64_t next_replacement(const fs::path& out) {
  return unfinished_replacement(out).value_or(finished_replacement(out)) + 1;
}

std::optional<fs::path> unpromoted_checkpoints(const fs::path& out) {
  for (const fs::path& folder : {promoted_folder(out), replacement_folder(out, finished_replacement(out))}) {
    if (!CheckpointFolder::steps_in(folder).empty()) return folder;
  }
  return std::nullopt;
}

void promote_replacement(const fs::path& out) {
  const std::int64_t finished = finished_replacement(out);
  const fs::path own = replacement_folder(out, finished), promoted = promoted_folder(out);
  if (!CheckpointFolder::steps_in(own).empty()) {
    remove_steps(checkpoints_of(out));
    remove_entry(checkpoints_of(out) / replaced_log_name);
    for (const std::int64_t number : replacements_in(out)) {
      if (number >= finished) continue;
      remove_steps(replacement_folder(out, number));
      remove_emptied(replacement_folder(out, number));
    }
    rename_entry(own, promoted);
  }
  if (!is_folder(promoted)) return;
  for (const std::int64_t step : CheckpointFolder::steps_in(promoted))
    rename_entry(CheckpointFolder::path_of(promoted, step), CheckpointFolder::path_of(checkpoints_of(out), step));
  remove_emptied(promoted);
  if (is_folder(promoted)) rename_entry(promoted, own);  // It has a damaged checkpoint, or somebody's files.
}

}  // namespace tessera::detail
