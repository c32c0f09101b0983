#pragma once

#include <functional>

#include "tessera/pipeline/schedule.hpp"

namespace tessera::detail {

/// Lets the planner time a schedule's passes, and leave out those that only repeat an earlier one.
class PipelineObserver {
 public:
  virtual ~PipelineObserver() = default;

  virtual void begin(const PipelineSchedule& schedule) = 0;
  /// Calls `really`, or else `pretend`, which frees the pass's inputs and makes its results without computing. It may
  /// pretend a forward pass that `repeats` microbatch 1's. It must then pretend the backward pass, which `repeats` too.
  virtual void run(const PipelineAction& action, bool repeats, const std::function<void()>& really,
                   const std::function<void()>& pretend) = 0;
  virtual void end() = 0;
};

}  // namespace tessera::detail
