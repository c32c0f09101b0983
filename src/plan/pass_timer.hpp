#pragma once

#include <map>
#include <vector>

#include "pipeline/observer.hpp"
#include "pipeline/passes.hpp"
#include "plan/simulation.hpp"

namespace tessera::detail {

/// One stage's times for the passes of a schedule.
struct TimedSchedule {
  PipelineSchedule schedule;
  ByPass<double> seconds;
  double busy_seconds = 0, transfer_seconds = 0;
};

/// Times a simulated stage's passes. A pass that repeats microbatch 1 is not run again: it takes that one's time and
/// memory, so a plan's cost hardly grows with the microbatches.
class PassTimer final : public PipelineObserver {
 public:
  explicit PassTimer(Simulation& simulation) : simulation_(simulation) {}

  void begin(const PipelineSchedule& schedule) override;
  void run(const PipelineAction& action, bool repeats, const std::function<void()>& really,
           const std::function<void()>& pretend) override;
  void end() override;

  std::vector<TimedSchedule> schedules;

 private:
  struct Sample {
    Simulation::Totals before, after;
    double seconds;
    std::int64_t peak_bytes, kept_bytes;  ///< Beyond those that were live at its start.
    std::int64_t repeats = 0;
  };

  void replay(Sample& sample, const PipelineAction& action, const std::function<void()>& pretend);

  Simulation& simulation_;
  std::map<std::pair<int, Direction>, Sample> samples_;  // By chunk.
  std::map<std::pair<int, int>, Array> activations_;     // Of the replayed forward passes, by chunk and microbatch.
};

}  // namespace tessera::detail
