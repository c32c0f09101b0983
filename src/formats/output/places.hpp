#pragma once
// Where tessera may write. Every writer asks here first.

#include <filesystem>
#include <string_view>

#include "formats/file.hpp"

namespace tessera::detail {

/// Where a run with this output folder keeps its checkpoints.
inline std::filesystem::path checkpoints_of(const std::filesystem::path& out) { return out / "checkpoints"; }

/// In a folder of checkpoints: the file that its run holds a lock on.
inline constexpr const char* run_lock_name = ".lock";

/// Throws `InputError` for a path in the hub's cache or in a checkpoint, whose contents others rely on.
void require_unprotected(const std::filesystem::path& path);

/// Takes the lock of the run in the output folder `out`, unless there is none or this process has it. Throws
/// `InputError` if another has.
void lock_out_runs(const std::filesystem::path& out, Descriptor& holder);

/// For a single file of output: `require_unprotected`, and that it is no part of a live run's model or checkpoints.
void require_free_file(const std::filesystem::path& file);

/// Throws `InputError` if `file` is a regular file with contents that do not begin with `start`, and so is no `kind`.
void require_replaceable(const std::filesystem::path& file, std::string_view start, std::string_view kind);

}  // namespace tessera::detail
