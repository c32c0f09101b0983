#pragma once

#include <cstdlib>

namespace tessera::test {

/// Devices that are made in its scope do without some fast paths.
class Avoiding {
 public:
  explicit Avoiding(const char* paths) { setenv("TESSERA_CUDA_AVOID", paths, 1); }
  Avoiding(const Avoiding&) = delete;
  Avoiding& operator=(const Avoiding&) = delete;
  ~Avoiding() { unsetenv("TESSERA_CUDA_AVOID"); }
};

}  // namespace tessera::test
