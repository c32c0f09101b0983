#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "runtime/awake_clock.hpp"

namespace tessera::detail {

/// Backoff for one polling wait: it spins while things happen, and sleeps longer the longer nothing has.
class Pace {
 public:
  /// The time waited so far, without any for which the process was suspended.
  Deadline waited() { return awake_.elapsed(); }

  /// Rests between two polls, unless the last one found something.
  void rest(bool eventful) {
    using namespace std::chrono_literals;
    awake_.elapsed();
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

  AwakeClock awake_;
  Clock::time_point last_event_ = Clock::now();
};

}  // namespace tessera::detail
