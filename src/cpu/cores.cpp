#include "cpu/cores.hpp"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "runtime/environment.hpp"
#include "runtime/rounding.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera {
namespace detail::cpu {
namespace {

/// Of one control group. "No limit" is spelled `max` in version 2, and -1 in version 1.
std::optional<int> own_quota(const std::filesystem::path& group) {
  std::int64_t quota = 0, period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(ceil_div(quota, period), CPU_SETSIZE));
}

}  // namespace

std::optional<int> cores_in_quota(const std::filesystem::path& root) {
  std::optional<int> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(memberships, number, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // A parent's quota binds too, and a container may see its own group only as the root.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = own_quota(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

void use_all_openmp_places() {
  if (omp_get_proc_bind() == omp_proc_bind_false) return;
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cores(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data());
    for (const int core : cores) CPU_SET(core, &allowed);
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace detail::cpu

int available_threads() {
  const int threads = std::min(omp_get_max_threads(), omp_get_thread_limit());
  if (detail::process_environment("OMP_NUM_THREADS")) return threads;
  return std::min(threads, detail::cpu::cores_in_quota().value_or(threads));
}

}  // namespace tessera
