#include "runtime/host_limits.hpp"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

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

/// The control groups that bind this process for one controller.
std::vector<std::filesystem::path> control_groups(const std::filesystem::path& root, const std::string& controller) {
  std::vector<std::filesystem::path> groups;
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string number, controllers, path;
  while (std::getline(memberships, number, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : controller);
    // A parent's limit binds too, and a container may see its own group only as the root.
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      groups.push_back(mount / group);
      if (group.empty()) break;
    }
  }
  return groups;
}

/// The number after the word `key` in a file, or 0.
std::int64_t number_after(const std::filesystem::path& file, std::string_view key) {
  std::ifstream words(file);
  for (std::string word; words >> word && word != key;) continue;
  std::int64_t number = 0;
  words >> number;
  return number;
}

}  // namespace

std::optional<int> cores_in_quota(const std::filesystem::path& root) {
  std::optional<int> tightest;
  for (const std::filesystem::path& group : control_groups(root, "cpu")) {
    if (const auto quota = own_quota(group)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

std::int64_t spare_memory(const std::filesystem::path& root) {
  std::int64_t spare = number_after(root / "proc/meminfo", "MemAvailable:") * 1024;
  for (const std::filesystem::path& group : control_groups(root, "memory")) {
    std::int64_t limit = 0;
    std::ifstream(group / "memory.max") >> limit;
    std::ifstream(group / "memory.limit_in_bytes") >> limit;
    // Cached files count as used too, but give way.
    const std::int64_t used =
        number_after(group / "memory.stat", "anon") + number_after(group / "memory.stat", "total_rss");
    if (limit > 0) spare = std::min(spare, limit - used);
  }
  return std::max<std::int64_t>(spare, 0);
}

}  // namespace tessera::detail
