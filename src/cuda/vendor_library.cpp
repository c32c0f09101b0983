#include "cuda/vendor_library.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <vector>

#include "comm/job_environment.hpp"

namespace tessera::detail::cuda {
namespace {

using Folders = std::vector<std::filesystem::path>;

/// Relative entries are left out, so that no code is loaded from wherever a program happens to be started.
Folders folders_in(const char* variable) {
  Folders folders;
  std::istringstream list(process_environment(variable).value_or(""));
  for (std::string entry; std::getline(list, entry, ':');) {
    if (entry.starts_with('/')) folders.emplace_back(entry);
  }
  return folders;
}

/// Where the Pythons at hand keep their packages, starting with the active environment's.
Folders python_package_folders() {
  Folders prefixes = folders_in("VIRTUAL_ENV");
  for (const auto& prefix : folders_in("CONDA_PREFIX")) prefixes.push_back(prefix);
  for (const auto& home : folders_in("HOME")) prefixes.push_back(home / ".local");
  for (const auto& programs : folders_in("PATH")) {
    std::error_code unreadable;
    if (exists(programs / "python3", unreadable)) prefixes.push_back(programs / "..");
  }
  if (std::ranges::count(prefixes, "/usr/bin/..") > 0) prefixes.emplace_back("/usr/local");  // Debian's pip.

  Folders folders = folders_in("PYTHONPATH");
  for (const auto& prefix : prefixes) {
    std::error_code unreadable;
    Folders versions(std::filesystem::directory_iterator(prefix / "lib", unreadable), {});
    std::ranges::sort(versions, std::greater());
    for (const auto& version : versions) {
      if (version.filename().string().starts_with("python3"))
        folders.insert(folders.end(), {version / "site-packages", version / "dist-packages"});
    }
  }
  return folders;
}

}  // namespace

void* open_vendor_library(const std::string& package, const std::string& file, std::string& failure) {
  if (void* library = dlopen(file.c_str(), RTLD_NOW)) return library;
  failure = dlerror();
  for (const auto& folder : python_package_folders()) {
    const std::filesystem::path path = folder / "nvidia" / package / "lib" / file;
    if (std::error_code unreadable; !exists(path, unreadable)) continue;
    if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
    failure = dlerror();
  }
  return nullptr;
}

}  // namespace tessera::detail::cuda
