#include "runtime/cpu_quota.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>

#include "runtime/rounding.hpp"

namespace tessera::detail {
namespace {

/// One control group's quota, in cores. "No limit" is spelled `max` in version 2, and -1 in version 1.
std::optional<int> own_quota(const std::filesystem::path& group) {
  std::int64_t quota = 0, period = 0;
  std::ifstream(group / "cpu.max") >> quota >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> quota;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(ceil_div(quota, period), std::numeric_limits<int>::max()));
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

}  // namespace tessera::detail
