#pragma once

#include <algorithm>

#include "runtime/awake_clock.hpp"

namespace tessera::detail::mpi {

/// The times of the pulses by which processes on several hosts watch each other, in a ring.
///
/// A thread sends them while the rank computes, so silence means that a process or its host is lost. A wait that
/// runs into the deadline could not tell that in time: it starts after the loss, and its peer may be waiting too.
class Watch {
 public:
  static constexpr Deadline pulse_interval{0.2};

  /// The rest of the deadline is for the news to spread, and for the ranks to reach a wait and to leave.
  explicit Watch(Deadline deadline)
      : longest_silence_(std::max({Deadline(2), deadline / 3, deadline - Deadline(30)})) {}

  Deadline longest_silence() const { return longest_silence_; }
  void hear() { last_heard_ = clock_.elapsed(); }
  bool has_lost_contact() { return clock_.elapsed() - last_heard_ >= longest_silence_; }

  /// True once in each interval.
  bool pulse_is_due() {
    const Deadline now = clock_.elapsed();
    if (now < next_pulse_) return false;
    next_pulse_ = now + pulse_interval;
    return true;
  }

 private:
  AwakeClock clock_;
  Deadline longest_silence_, last_heard_{}, next_pulse_{};
};

}  // namespace tessera::detail::mpi
