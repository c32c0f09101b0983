// The program `fuzz`, which runs the target that TESSERA_FUZZ_TARGET names. scripts/fuzz starts it.

#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "targets.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tessera;
  static const char* const name = std::getenv("TESSERA_FUZZ_TARGET");  // NOLINT(concurrency-mt-unsafe)
  static const test::FuzzTarget target = test::fuzz_targets().at(name != nullptr ? name : "");
  test::run_fuzz_target(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
