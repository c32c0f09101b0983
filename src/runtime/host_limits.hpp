#pragma once
// How much of its host a process may take.

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tessera::detail {

/// The tightest CPU quota of this process's control groups, as a container sets it, in cores and rounded up. The files
/// of /proc and /sys are looked for under `root`.
std::optional<int> cores_in_quota(const std::filesystem::path& root = "/");

/// The bytes of memory that can still be had, on the host and within those groups' limits. It is 0 if that is unknown.
std::int64_t spare_memory(const std::filesystem::path& root = "/");

}  // namespace tessera::detail
