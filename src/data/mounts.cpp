#include "data/mounts.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

namespace tessera::detail {

bool mount_has_local_locks(const std::string& line) {
  const std::size_t separator = line.find(" - ");
  if (separator == std::string::npos) return false;
  std::string kind, source, options;
  std::istringstream(line.substr(separator + 3)) >> kind >> source >> options;
  // These do so by default, and the line does not tell if they were set otherwise.
  if (kind == "beegfs" || kind == "9p" || kind == "virtiofs" || kind == "fuse") return true;
  if (kind.starts_with("fuse.")) return kind != "fuse.fuse-overlayfs";
  // Of NFS, Lustre and SMB.
  constexpr std::array local{",nolock,", ",local_lock=all,", ",local_lock=posix,", ",localflock,", ",nobrl,"};
  options = fmt::format(",{},", options);
  return std::ranges::any_of(local, [&](const char* option) { return options.find(option) != std::string::npos; });
}

bool has_local_locks(const std::filesystem::path& folder) {
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return false;
  const std::string own = fmt::format("{}:{}", major(status.st_dev), minor(status.st_dev));
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line, id, parent, device; std::getline(mounts, line);) {
    if (std::istringstream(line) >> id >> parent >> device && device == own) return mount_has_local_locks(line);
  }
  return false;
}

}  // namespace tessera::detail
