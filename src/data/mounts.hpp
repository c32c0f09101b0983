#pragma once

#include <filesystem>
#include <string>

namespace tessera::detail {

/// Whether a line of /proc/self/mountinfo is of a file system that hosts may share, but where each keeps its own locks.
bool mount_has_local_locks(const std::string& line);

/// The same for the file system of `folder`. Locking succeeds there, and yet does not keep another host out.
bool has_local_locks(const std::filesystem::path& folder);

}  // namespace tessera::detail
