#pragma once
// MPI's own waits have no timeout and keep a core busy, so every wait of a rank's polls.

#include <fmt/format.h>
#include <mpi.h>

#include <array>
#include <string_view>

#include "runtime/pace.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// Lets the calling thread, which does little at a time, take a busy core as soon as it wakes. Linux heeds that
/// from 6.12.
void ask_for_short_slices();

/// Throws `CommunicationError` unless `code`, which `call` returned, is success.
inline void check(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw CommunicationError(fmt::format("{}: {}", call, text.data()));
}

/// The answer of `MPI_Initialized` or `MPI_Finalized`.
inline bool holds(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

/// Whether `request` completes within `deadline`. If not, MPI may still use its buffers.
inline bool completes(MPI_Request& request, Deadline deadline) {
  for (Pace pace;; pace.rest(false)) {
    int done = 0;
    check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done != 0) return true;
    if (pace.waited() >= deadline) return false;
  }
}

}  // namespace tessera::detail::mpi
