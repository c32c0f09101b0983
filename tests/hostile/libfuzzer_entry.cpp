// The program `fuzz`, which runs the target that TESSERA_FUZZ_TARGET names. scripts/fuzz starts it.

#include <cstddef>
#include <cstdint>

#include "hostile/targets.hpp"
#include "runtime/environment.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls it by this name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tessera;
  static const test::FuzzTarget target =
      test::fuzz_targets().at(detail::process_environment("TESSERA_FUZZ_TARGET").value_or(""));
  test::run_fuzz_target(target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
