#include "tessera/train/schedule.hpp"

#include <cmath>
#include <numbers>

namespace tessera {

double Schedule::rate(std::int64_t step) const {
  if (step <= warmup_steps) return peak_rate * static_cast<double>(step) / static_cast<double>(warmup_steps);
  const std::int64_t peak_step = warmup_steps > 0 ? warmup_steps : 1;
  if (step == peak_step) return peak_rate;
  if (step >= total_steps) return final_rate;
  const double progress = static_cast<double>(step - peak_step) / static_cast<double>(total_steps - peak_step);
  return final_rate + (peak_rate - final_rate) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

}  // namespace tessera
