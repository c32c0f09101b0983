#include "train/run/run_folder.hpp"

#include <sys/statvfs.h>

#include <algorithm>
#include <limits>

#include "data/findings_store.hpp"
#include "formats/output/folder_change.hpp"
#include "formats/output/log_file.hpp"
#include "formats/output/places.hpp"
#include "formats/weight_files.hpp"
#include "runtime/refuse.hpp"
#include "train/checkpoint/agreement.hpp"
#include "train/run/replacement.hpp"

namespace tessera::detail {
namespace fs = std::filesystem;
namespace {

constexpr const char* source_copy_name = ".source.safetensors";

/// A `CheckpointFolder` lists its steps when it is made, so a killed promotion is ended before that.
CheckpointFolder settled_checkpoints(Rank& rank, const fs::path& out) {
  together(rank, [&] {
    if (!rank.is_first()) return;
    const FolderChange settled(out);
    promote_replacement(out);
  });
  return {rank, checkpoints_of(out)};
}

/// What `number` gives on the first rank.
std::int64_t first_ranks(Rank& rank, const std::function<std::int64_t()>& number) {
  std::vector<std::uint64_t> own{0};
  together(rank, [&] { own[0] = rank.is_first() ? number() : 0; });
  return static_cast<std::int64_t>(broadcast_numbers(rank, own)[0]);
}

std::string megabytes(std::int64_t bytes) { return fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6); }

}  // namespace

RunFolder::RunFolder(Rank& rank, fs::path out, Mode mode)
    : rank_(rank), out_(std::move(out)), root_(settled_checkpoints(rank, out_)) {
  const std::int64_t aside = first_ranks(rank_, [&]() -> std::int64_t {
    AtomicFile::remove_leftovers(checkpoints_of(out_), source_copy_name);
    const std::optional<std::int64_t> unfinished = unfinished_replacement(out_);
    if (mode != Mode::replace) return unfinished.value_or(0);
    const bool is_taken =
        unfinished || !root_.steps().empty() || std::ranges::any_of(list_folder(out_), is_weight_file);
    return is_taken ? next_replacement(out_) : 0;
  });
  replacement_ = aside > 0 ? aside : first_ranks(rank_, [&] { return finished_replacement(out_); });
  if (aside > 0) aside_.emplace(rank_, replacement_folder(out_, aside));
}

RunFolder::~RunFolder() {
  if (!rank_.is_first()) return;
  std::error_code ignored;
  fs::remove(source_copy(), ignored);
  if (!aside_ || !aside_->steps().empty()) return;
  fs::remove(checkpoints_path() / run_lock_name, ignored);
  aside_.reset();
  fs::remove(replacement_folder(out_, replacement_), ignored);
}

fs::path RunFolder::checkpoints_path() const {
  return aside_ ? replacement_folder(out_, replacement_) : checkpoints_of(out_);
}

fs::path RunFolder::source_copy() const { return checkpoints_of(out_) / source_copy_name; }

std::int64_t RunFolder::free_bytes() const {
  return first_ranks(rank_, [&] {
    constexpr std::int64_t unknown = std::numeric_limits<std::int64_t>::max();
    struct statvfs disk{};
    if (::statvfs(checkpoints_path().c_str(), &disk) != 0 || disk.f_blocks == 0) return unknown;
    return static_cast<std::int64_t>(
        std::min(static_cast<double>(disk.f_bavail) * static_cast<double>(disk.f_frsize), 0x1p62));
  });
}

void RunFolder::require_room(const SaveSizes& sizes, std::int64_t checkpoints) const {
  const std::int64_t available = free_bytes(), needed = checkpoints * sizes.checkpoint + sizes.exported;
  if (available >= needed) return;
  refuse(out_, "its disk has {} free, and the run needs {}: {} for the export, and {} times {} for checkpoints",
         megabytes(available), megabytes(needed), megabytes(sizes.exported), checkpoints, megabytes(sizes.checkpoint));
}

void RunFolder::keep_replaced_log(const fs::path& log) const {
  const fs::path copy = checkpoints_of(out_) / replaced_log_name;
  together(rank_, [&] {
    if (!rank_.is_first() || !aside_ || entry_exists(copy) || !entry_exists(log) || LogFile::is_stream(log)) return;
    if (InputFile(log).read_text(0, metrics_line_start.size()) == metrics_line_start) copy_file_whole(log, copy);
  });
}

void RunFolder::finish() {
  together(rank_, [&] {
    if (rank_.is_first()) remove_shared_findings(checkpoints_of(out_));
  });
  if (!aside_) return;
  aside_.reset();
  together(rank_, [&] {
    if (rank_.is_first()) promote_replacement(out_);
  });
}

}  // namespace tessera::detail
