#pragma once

#include <algorithm>
#include <chrono>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// Measures time without what the process spent suspended, which shows as a long gap between two readings.
class AwakeClock {
 public:
  /// A waiter reads the clock at least this often.
  static constexpr Deadline reading_interval{0.1};

  /// A gap between two readings counts as at most `longest_gap`.
  explicit AwakeClock(Deadline longest_gap = Deadline(0.25)) : longest_gap_(longest_gap) {}

  Deadline elapsed() {
    const auto now = std::chrono::steady_clock::now();
    elapsed_ += std::min<Deadline>(now - last_reading_, longest_gap_);
    last_reading_ = now;
    return elapsed_;
  }

 private:
  Deadline longest_gap_, elapsed_{};
  std::chrono::steady_clock::time_point last_reading_ = std::chrono::steady_clock::now();
};

}  // namespace tessera::detail
