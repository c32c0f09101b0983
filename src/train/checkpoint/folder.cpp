#include <algorithm>
#include <optional>
#include <random>

#include "formats/file.hpp"
#include "formats/output/places.hpp"
#include "runtime/refuse.hpp"
#include "tessera/train/checkpoint.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/checkpoint/manifest.hpp"
#include "train/checkpoint/removal.hpp"
#include "train/checkpoint/writer.hpp"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using detail::refuse;
using detail::remove_checkpoint;
using detail::together;

constexpr std::string_view probe_name = "write-probe";

Checkpoint open_step(Rank& rank, const fs::path& folder, std::int64_t step) {
  std::vector<Checkpoint> opened;
  together(rank, [&] { opened.emplace_back(CheckpointFolder::path_of(folder, step)); });
  const Checkpoint& checkpoint = opened.front();
  if (checkpoint.step() != step) {
    refuse(checkpoint.path(), "holds step {}; rename it, or move it out of {}", checkpoint.step(), folder.string());
  }
  return checkpoint;
}

}  // namespace

std::vector<std::int64_t> CheckpointFolder::steps_in(const fs::path& folder) {
  std::vector<std::int64_t> steps;
  if (!detail::is_folder(folder)) return steps;
  for (const std::string& name : detail::list_folder(folder)) {
    if (const std::optional<std::int64_t> step = detail::step_named(name)) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

fs::path CheckpointFolder::path_of(const fs::path& folder, std::int64_t step) {
  return folder / fmt::format("{}{}", detail::step_prefix, step);
}

CheckpointFolder::CheckpointFolder(Rank& rank, fs::path folder, const CheckpointOptions& options)
    : rank_(&rank),
      folder_(std::move(folder)),
      options_(options),
      lock_(std::make_unique<detail::Descriptor>()),
      writer_(std::make_unique<detail::CheckpointWriter>(rank, options)) {
  if (options.max_piece_bytes < size_of(DType::float32)) {
    refuse(folder_, "a piece of {} bytes has no room for an element", options.max_piece_bytes);
  }
  change_on_first_rank([&] {
    detail::require_unprotected(folder_);
    detail::make_folder(folder_);
    detail::sync_folder(folder_ / "..");
    if (!detail::try_lock(folder_ / detail::run_lock_name, *lock_)) {
      refuse(folder_, "another run is using this folder. Wait for it to end, or choose another.");
    }
    detail::remove_partial_checkpoints(folder_);
    detail::AtomicFile::remove_leftovers(folder_, probe_name);
  });
  if (rank.mesh().size() > 1) require_shared();
  together(rank, [&] { const detail::AtomicFile probe(folder_ / probe_name); });
}

CheckpointFolder::CheckpointFolder(CheckpointFolder&&) noexcept = default;
CheckpointFolder::~CheckpointFolder() { drop_save(); }

// Only the first rank lists the folder, since on a network file system the others may see an older state.
void CheckpointFolder::change_on_first_rank(const std::function<void()>& change) {
  std::vector<std::uint64_t> listed;
  together(*rank_, [&] {
    if (!rank_->is_first()) return;
    change();
    for (const std::int64_t step : steps_in(folder_)) listed.push_back(step);
  });
  listed = detail::broadcast_numbers(*rank_, listed);
  steps_.assign(listed.begin(), listed.end());
}

// A folder of the same name on each host's own disk would otherwise fail only at the first save, or at resuming.
void CheckpointFolder::require_shared() {
  std::string name;
  together(*rank_, [&] {
    if (!rank_->is_first()) return;
    name = fmt::format(".{}-{:x}.tmp", probe_name, std::random_device()());
    detail::write_file(folder_ / name, "");
  });
  name = detail::first_text(*rank_, name);
  const auto remove_token = [&] {
    if (rank_->is_first()) detail::remove_entry(folder_ / name);
  };
  try {
    together(*rank_, [&] {
      if (detail::entry_exists(folder_ / name)) return;
      refuse(folder_, "rank {} does not see what rank 0 writes here. All ranks need one file system for it.",
             rank_->index());
    });
  } catch (const InputError&) {
    remove_token();
    throw;
  }
  remove_token();
}

fs::path CheckpointFolder::partial_path() const {
  return detail::with_prefix(detail::partial_prefix, path_of(folder_, saving_.value()));
}

// A full disk gets its space back at once. If this fails too, the next run removes the folder.
void CheckpointFolder::drop_save() noexcept try {
  if (!writer_ || !saving_) return;
  writer_->stop();
  const fs::path partial = partial_path();
  saving_.reset();
  if (*lock_) fs::remove_all(partial);  // The first rank has the lock, and may itself be gone.
} catch (const std::exception&) {
  return;
}

void CheckpointFolder::begin_save(std::int64_t step, const CheckpointContents& contents, bool in_background) {
  if (saving_) finish_save();
  if (step < 0) refuse(folder_, "cannot save step {}, which is negative", step);
  if (!steps_.empty() && step <= steps_.back()) {
    refuse(folder_, "already has step {}, so saving step {} there would mix two runs", steps_.back(), step);
  }
  saving_ = step;
  try {
    together(*rank_, [&] {
      if (!rank_->is_first()) return;
      detail::remove_entry(partial_path());
      detail::make_folder(partial_path());
    });
    writer_->start(partial_path(), step, contents, in_background);
  } catch (...) {
    drop_save();
    throw;
  }
}

fs::path CheckpointFolder::save(std::int64_t step, const CheckpointContents& contents) {
  begin_save(step, contents, /*in_background=*/false);
  return finish_save();
}

void CheckpointFolder::start_save(std::int64_t step, const CheckpointContents& contents) {
  begin_save(step, contents, /*in_background=*/true);
}

bool CheckpointFolder::is_written() { return saving_ && !on_any_rank(*rank_, writer_->is_busy()); }

fs::path CheckpointFolder::finish_save() {
  if (!saving_) refuse(folder_, "no save has been started");
  fs::path published = path_of(folder_, *saving_);
  try {
    writer_->finish();
    change_on_first_rank([&] { detail::rename_entry(partial_path(), published); });
  } catch (...) {
    drop_save();
    throw;
  }
  saving_.reset();
  return published;
}

void CheckpointFolder::salvage_save() noexcept try {
  if (!saving_) return;
  if (writer_->finish_alone()) detail::rename_entry(partial_path(), path_of(folder_, *saving_));
  saving_.reset();
} catch (const std::exception&) {
  drop_save();
}

void CheckpointFolder::cancel_save() {
  writer_->stop();
  rank_->barrier();  // No rank may still be creating a file in the folder.
  drop_save();
}

void CheckpointFolder::keep_newest(std::int64_t count) {
  if (count < 0) refuse(folder_, "cannot keep {} checkpoints", count);
  change_on_first_rank([&] {
    for (std::int64_t i = 0; i < std::ssize(steps_) - count; ++i) remove_checkpoint(path_of(folder_, steps_[i]));
  });
}

void CheckpointFolder::remove(std::int64_t step) {
  if (std::ranges::count(steps_, step) == 0) refuse(folder_, "has no step {} to remove", step);
  change_on_first_rank([&] { remove_checkpoint(path_of(folder_, step)); });
}

bool CheckpointFolder::resume(const std::function<void(const Checkpoint&)>& restore,
                              const std::function<void(const DamagedCheckpoint&)>& on_damage) {
  if (steps_.empty()) return false;
  for (std::size_t index = steps_.size(); index-- > 0;) {
    try {
      restore(open_step(*rank_, folder_, steps_[index]));
    } catch (const DamagedCheckpoint& damage) {
      if (on_damage) on_damage(damage);
      continue;
    }
    change_on_first_rank([&] {
      for (std::size_t later = index + 1; later < steps_.size(); ++later)
        detail::set_aside(path_of(folder_, steps_[later]));
    });
    return true;
  }
  throw DamagedCheckpoint(folder_.string() + ": every checkpoint is damaged. To start again, move the folder away.");
}

}  // namespace tessera
