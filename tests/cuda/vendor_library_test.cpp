#include "cuda/vendor_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace tessera::test {
namespace {

TEST_CASE("NVIDIA's libraries are found where pip installs them") {
  namespace fs = std::filesystem;
  const auto [variable, entry, packages] =
      GENERATE(table<const char*, const char*, const char*>({{"VIRTUAL_ENV", "", "lib/python3.12/site-packages"},
                                                             {"CONDA_PREFIX", "", "lib/python3.9/site-packages"},
                                                             {"HOME", "", ".local/lib/python3.11/site-packages"},
                                                             {"PATH", "bin", "lib/python3.11/dist-packages"},
                                                             {"PYTHONPATH", "target", "target"}}));
  INFO(variable);
  const ScratchFolder folder;
  const fs::path libraries = folder.path() / packages / "nvidia/example/lib";
  fs::create_directories(libraries);
  fs::create_directories(folder.path() / "bin");
  folder.write("bin/python3", "");
  Dl_info any_library{};
  REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "getenv"), &any_library) != 0);
  fs::create_symlink(any_library.dli_fname, libraries / "libexample.so.9");

  std::string failure;
  const auto is_found_with = [&](const fs::path& value) {
    const char* set = std::getenv(variable);
    const std::optional<std::string> before = set != nullptr ? std::optional(set) : std::nullopt;
    setenv(variable, value.c_str(), 1);
    const void* library = detail::cuda::open_vendor_library("example", "libexample.so.9", failure);
    before ? setenv(variable, before->c_str(), 1) : unsetenv(variable);
    return library != nullptr;
  };
  CHECK_FALSE(is_found_with(fs::relative(folder.path() / entry)));
  CHECK_THAT(failure, says("libexample.so.9"));
  CHECK(is_found_with(folder.path() / entry));
}

}  // namespace
}  // namespace tessera::test
