#include "plan/pass_timer.hpp"

#include <algorithm>

namespace tessera::detail {

void PassTimer::begin(const PipelineSchedule& schedule) {
  simulation_.await_network();  // All stages do that at once, so it must not count as part of each one's first pass.
  schedules.push_back({schedule, ByPass<double>(schedule)});
  simulation_.longest_stage_message = 0;
}

void PassTimer::replay(Sample& sample, const PipelineAction& action, const std::function<void()>& pretend) {
  Device& device = simulation_.rank().device();
  const std::int64_t live = device.usage().live_bytes;
  device.empty(DType::int8, {sample.peak_bytes});
  activations_.erase({action.chunk, action.microbatch});
  pretend();
  if (action.pass == Direction::forward) {
    activations_[{action.chunk, action.microbatch}] =
        device.empty(DType::int8, {std::max<std::int64_t>(live + sample.kept_bytes - device.usage().live_bytes, 0)});
  }
  simulation_.let_pass(sample.seconds);
  ++sample.repeats;
}

void PassTimer::run(const PipelineAction& action, bool repeats, const std::function<void()>& really,
                    const std::function<void()>& pretend) {
  const double start = simulation_.seconds();
  const auto sample = samples_.find({action.chunk, action.pass});
  if (repeats && sample != samples_.end()) {
    replay(sample->second, action, pretend);
  } else if (repeats && action.pass == Direction::backward) {
    throw InputError("plan: a pipeline schedule must run microbatch 1's backward passes before those of later ones");
  } else {
    const Device& device = simulation_.rank().device();
    const std::int64_t live = simulation_.most_live_bytes = device.usage().live_bytes;
    const Simulation::Totals before = simulation_.totals();
    really();
    if (action.microbatch == 1) {
      samples_.emplace(std::pair(action.chunk, action.pass),
                       Sample{before, simulation_.totals(), simulation_.seconds() - start,
                              simulation_.most_live_bytes - live, device.usage().live_bytes - live});
    }
  }
  schedules.back().busy_seconds += schedules.back().seconds[action] = simulation_.seconds() - start;
}

void PassTimer::end() {
  for (const auto& [key, sample] : std::exchange(samples_, {}))
    simulation_.repeat(sample.before, sample.after, sample.repeats);
  schedules.back().transfer_seconds = std::exchange(simulation_.longest_stage_message, std::nullopt).value_or(0);
}

}  // namespace tessera::detail
