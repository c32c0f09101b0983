#pragma once
// A run that is to replace another saves to `checkpoints/replacement-N`. Its export is the one step that makes it the
// folder's run, by recording N. Only then do its checkpoints take the places of the old ones.

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tessera::detail {

/// Among the old run's checkpoints: a copy of its metrics.
inline constexpr const char* replaced_log_name = "replaced-metrics.jsonl";

std::filesystem::path replacement_folder(const std::filesystem::path& out, std::int64_t number);

/// The number of the latest replacement that finished, or 0.
std::int64_t finished_replacement(const std::filesystem::path& out);
/// The latest that has a checkpoint and has not finished.
std::optional<std::int64_t> unfinished_replacement(const std::filesystem::path& out);
/// The number for a new one.
std::int64_t next_replacement(const std::filesystem::path& out);

/// Where a finished replacement's checkpoints are, if they are not all in their places yet.
std::optional<std::filesystem::path> unpromoted_checkpoints(const std::filesystem::path& out);
/// Puts those in the places of the old ones. After a kill it may be repeated. The caller has the run's lock.
void promote_replacement(const std::filesystem::path& out);

}  // namespace tessera::detail
