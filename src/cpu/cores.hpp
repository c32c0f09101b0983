#pragma once
// How much of the machine this process may use.

#include <filesystem>
#include <optional>

namespace tessera::detail::cpu {

/// The tightest CPU quota of this process's control groups, as a container sets it, in cores and rounded up. The files
/// of /proc and /sys are looked for under `root`.
std::optional<int> cores_in_quota(const std::filesystem::path& root = "/");

/// Lets the calling thread run wherever an OpenMP thread may. Under `OMP_PROC_BIND`, OpenMP binds a program's first
/// thread to one core, and every thread that it starts would inherit that.
void use_all_openmp_places();

}  // namespace tessera::detail::cpu
