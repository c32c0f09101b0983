#pragma once
// These tests call the plain `launch`, so they use threads, or processes when mpirun starts them.
// NCCL runs all but those tagged [hosts].

#include <functional>
#include <stdexcept>
#include <string>

#include "support/devices.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::test {

inline bool ranks_are_processes() { return this_process().count > 1; }

/// An assertion inside a rank, where Catch2's are not safe. Its failure comes out of `launch` in every process.
inline void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("expected " + what);
}

/// The message of the `Kind` that `action` throws. Any other exception fails the test.
template <class Kind>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Kind& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace tessera::test
