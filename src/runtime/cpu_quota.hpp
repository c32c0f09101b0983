#pragma once

#include <filesystem>
#include <optional>

namespace tessera::detail {

/// The tightest CPU quota of this process's control groups, as a container sets it, in cores and rounded up. The files
/// of /proc and /sys are looked for under `root`.
std::optional<int> cores_in_quota(const std::filesystem::path& root = "/");

}  // namespace tessera::detail
