#pragma once
// MPI's own waits have no deadline and keep a core busy, so every wait here polls.

#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>
#include <thread>

#include "tessera/runtime/error.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// Throws `CommunicationError` unless `code`, which `call` returned, is success.
inline void check(int code, std::string_view call) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  throw CommunicationError(fmt::format("{}: {}", call, text.data()));
}

/// Paces one wait: brisk while things happen, and sleepier the longer nothing has.
class Pace {
 public:
  Deadline waited() const { return Clock::now() - start_; }

  /// Rests between two polls, unless the last one found something.
  void rest(bool eventful) {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    if (eventful) {
      last_event_ = now;
    } else if (now - last_event_ < 500us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>((now - last_event_) / 16, 1ms));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  Clock::time_point last_event_ = start_;
};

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
