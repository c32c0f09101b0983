#pragma once
// Things that happen to a running `tessera`.

#include "checkpoint/tiny_run.hpp"

namespace tessera::test {

/// Runs `tessera` with settings of disk_faults.cpp.
inline Outcome run_with_faults(const Words& faults, const Words& arguments) {
  const Words environment{"env", "LD_PRELOAD=" TESSERA_DISK_FAULTS, "ASAN_OPTIONS=verify_asan_link_order=0"};
  return Process(environment + faults + program(arguments)).wait();
}

/// More steps than any test waits for.
inline Words endless() { return {"--steps", "100000000"}; }

inline void await_first_step(Process& process, const TinyRun& run) {
  await(process, [&] { return std::filesystem::exists(run.metrics) && std::filesystem::file_size(run.metrics) > 0; });
}

}  // namespace tessera::test
