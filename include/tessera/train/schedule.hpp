#pragma once

#include <cstdint>

namespace tessera {

/// A learning rate that rises linearly to its peak, and then falls along half a cosine.
struct Schedule {
  double peak_rate = 1e-3;        ///< Where the warm-up ends and the cosine starts.
  double final_rate = 1e-3;       ///< That of the last step, and of any after it.
  std::int64_t warmup_steps = 0;  ///< The last of them has the peak rate.
  std::int64_t total_steps = 1;   ///< With those of the warm-up.

  /// The same rate at every step.
  static Schedule constant(double rate) { return {rate, rate}; }
  /// Warms up over a twentieth of the steps, and ends at a tenth of the peak.
  static Schedule cosine(double peak_rate, std::int64_t total_steps) {
    return {peak_rate, peak_rate / 10, total_steps / 20, total_steps};
  }

  /// The rate of a step, counted from 1.
  double rate(std::int64_t step) const;
  /// The same, so that a schedule is a function, as an optimizer's group takes one.
  double operator()(std::int64_t step) const { return rate(step); }

  friend bool operator==(const Schedule&, const Schedule&) = default;
};

}  // namespace tessera
