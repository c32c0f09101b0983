#pragma once
// How the passes of a schedule depend on each other.

#include <optional>
#include <vector>

#include "tessera/pipeline/schedule.hpp"

namespace tessera::detail {

using Direction = PipelineAction::Pass;
using ActionKind = PipelineAction::Kind;

inline int stage_of(const PipelineSchedule& schedule, const PipelineAction& action) {
  return action.chunk % static_cast<int>(schedule.actions.size());
}

/// The pass that takes this one's result, if there is one.
inline std::optional<PipelineAction> taker_of(const PipelineSchedule& schedule, const PipelineAction& action) {
  const int chunk = action.chunk + (action.pass == Direction::forward ? 1 : -1);
  if (chunk < 0 || chunk == schedule.chunks) return std::nullopt;
  return PipelineAction{action.pass, chunk, action.microbatch};
}

/// The pass whose result this one takes, if there is one.
inline std::optional<PipelineAction> giver_of(const PipelineSchedule& schedule, const PipelineAction& action) {
  const int chunk = action.chunk - (action.pass == Direction::forward ? 1 : -1);
  if (chunk < 0 || chunk == schedule.chunks) return std::nullopt;
  return PipelineAction{action.pass, chunk, action.microbatch};
}

/// A value for each pass of a schedule.
template <class T>
class ByPass {
 public:
  explicit ByPass(const PipelineSchedule& schedule, const T& value = {})
      : chunks_(schedule.chunks), values_(std::size_t{2} * schedule.chunks * schedule.microbatches, value) {}

  T& operator[](const PipelineAction& action) {
    return values_[(action.microbatch * chunks_ + action.chunk) * 2 + static_cast<std::size_t>(action.pass)];
  }

 private:
  std::size_t chunks_;
  std::vector<T> values_;
};

/// Throws unless each pass is computed exactly once, by its own stage, and no action names one that does not exist.
void require_each_pass_once(const PipelineSchedule& schedule);

/// When each pass ends, as in `schedule_seconds`. Throws if one can never start.
ByPass<double> end_times(const PipelineSchedule& schedule, const std::function<double(const PipelineAction&)>& seconds,
                         double transfer_seconds);

/// A backward pass takes twice as long as a forward one.
inline double usual_time(const PipelineAction& action) { return action.pass == Direction::forward ? 1 : 2; }

}  // namespace tessera::detail
