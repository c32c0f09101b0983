#include "train/run/save_policy.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace tessera::detail {

SavePolicy::SavePolicy(RunFolder& folder, const SaveRules& rules, const SaveSizes& sizes, std::int64_t step,
                       std::vector<std::int64_t> timed_steps)
    : folder_(folder), rules_(rules), sizes_(sizes), last_step_(step), timed_steps_(std::move(timed_steps)) {}

void SavePolicy::require_room(std::int64_t last_step) const {
  folder_.require_room(sizes_, last_step <= last_step_ ? 0 : count_is_due(last_step - 1) ? 2 : 1);
}

bool SavePolicy::clock_is_due() const {
  const std::chrono::duration<double, std::ratio<60>> passed = Clock::now() - last_time_;
  return rules_.every_minutes > 0 && passed.count() >= rules_.every_minutes;
}

bool SavePolicy::count_is_due(std::int64_t step) const {
  return rules_.every_steps > 0 && step / rules_.every_steps > last_step_ / rules_.every_steps;
}

bool SavePolicy::begin_save(std::int64_t step, bool asked_for) {
  const std::vector<std::int64_t>& stored = folder_.checkpoints().steps();
  std::erase_if(timed_steps_, [&](std::int64_t timed) { return !std::ranges::binary_search(stored, timed); });
  const bool is_timed = !asked_for && !count_is_due(step);
  const bool displaces_one =
      (is_timed && !timed_steps_.empty()) || (rules_.keep > 0 && std::ssize(stored) >= rules_.keep);
  before_save_ = {std::exchange(last_step_, step), last_time_};

  const std::int64_t spare = folder_.free_bytes() - sizes_.checkpoint - sizes_.exported;
  short_of_room_ = spare < sizes_.checkpoint;
  const bool fits = !short_of_room_ || (displaces_one && spare >= 0);
  if (fits && is_timed) timed_steps_.push_back(step);
  last_time_ = Clock::now();
  return fits;
}

void SavePolicy::prune() {
  CheckpointFolder& checkpoints = folder_.checkpoints();
  const auto is_stored = [&](std::int64_t step) { return std::ranges::binary_search(checkpoints.steps(), step); };
  std::erase_if(timed_steps_, std::not_fn(is_stored));
  const std::int64_t kept = short_of_room_ ? 1 : std::max<std::int64_t>(rules_.keep, 2);
  for (; std::ssize(timed_steps_) > kept; timed_steps_.erase(timed_steps_.begin())) checkpoints.remove(timed_steps_[0]);
  if (rules_.keep > 0) checkpoints.keep_newest(rules_.keep);
  last_time_ = Clock::now();  // A save that takes longer than the interval must still leave time to train.
}

}  // namespace tessera::detail
