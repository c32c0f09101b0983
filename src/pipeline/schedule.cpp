#include "tessera/pipeline/schedule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "pipeline/passes.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace {

using detail::ActionKind;
using detail::Direction;

void require_sizes(std::int64_t stages, std::int64_t chunks_per_stage, std::int64_t microbatches) {
  constexpr double most_passes = 1 << 22;
  if (std::min({stages, chunks_per_stage, microbatches}) >= 1 &&
      static_cast<double>(stages * chunks_per_stage) * static_cast<double>(microbatches) <= most_passes)
    return;
  detail::refuse("pipeline schedule", "{} stages of {} chunks with {} microbatches must make 1 to {} forward passes",
                 stages, chunks_per_stage, microbatches, most_passes);
}

/// A group of microbatches goes through one of a stage's chunks, and then through the next.
std::vector<PipelineAction> in_groups(Direction pass, int stage, int stages, int chunks_per_stage, int microbatches,
                                      int groups) {
  std::vector<PipelineAction> order;
  for (int group = 0, first = 0; group < groups; ++group) {
    const int size = microbatches / groups + (group < microbatches % groups ? 1 : 0);
    for (int turn = 0; turn < chunks_per_stage; ++turn) {
      const int chunk = (pass == Direction::forward ? turn : chunks_per_stage - 1 - turn) * stages + stage;
      for (int i = first; i < first + size; ++i) order.push_back({pass, chunk, i});
    }
    first += size;
  }
  return order;
}

}  // namespace

std::string to_string(const PipelineAction& action) {
  constexpr const char* verbs[] = {"", "send ", "receive "};
  return fmt::format("{}{}{}.{}", verbs[static_cast<int>(action.kind)], action.pass == Direction::forward ? 'F' : 'B',
                     action.chunk, action.microbatch);
}

PipelineSchedule PipelineSchedule::one_f_one_b(int stages, int microbatches) {
  return interleaved(stages, 1, microbatches);
}

PipelineSchedule PipelineSchedule::interleaved(int stages, int chunks_per_stage, int microbatches) {
  require_sizes(stages, chunks_per_stage, microbatches);
  // A group with fewer microbatches than there are stages would leave them idle, so the rest joins the others.
  const int groups = std::max(microbatches / stages, 1), largest_group = (microbatches + groups - 1) / groups;
  std::vector<std::vector<PipelineAction>> passes(stages);
  for (int stage = 0; stage < stages; ++stage) {
    const auto forward = in_groups(Direction::forward, stage, stages, chunks_per_stage, microbatches, groups);
    const auto backward = in_groups(Direction::backward, stage, stages, chunks_per_stage, microbatches, groups);
    const int later_stages = stages - 1 - stage;
    const std::size_t warm_up =
        chunks_per_stage == 1 ? later_stages : 2 * later_stages + (chunks_per_stage - 1) * largest_group;
    for (std::size_t i = 0; i < forward.size() + warm_up; ++i) {
      if (i < forward.size()) passes[stage].push_back(forward[i]);
      if (i >= warm_up) passes[stage].push_back(backward[i - warm_up]);
    }
  }
  return from_passes(passes);
}

// Both ends of a transfer take it at the time when its result is ready. All stages then follow one order of the
// transfers, in which none can wait for a later one.
PipelineSchedule PipelineSchedule::from_passes(const std::vector<std::vector<PipelineAction>>& passes) {
  PipelineSchedule schedule{.actions = passes};
  for (const std::vector<PipelineAction>& own : passes) {
    for (const PipelineAction& action : own) {
      if (action.kind != ActionKind::compute)
        detail::refuse("pipeline schedule", "from_passes adds the transfers, and cannot take '{}'", to_string(action));
      schedule.chunks = std::max(schedule.chunks - 1, std::min(action.chunk, 1 << 30)) + 1;
      schedule.microbatches = std::max(schedule.microbatches - 1, std::min(action.microbatch, 1 << 30)) + 1;
    }
  }
  detail::require_each_pass_once(schedule);
  detail::ByPass<double> ends = detail::end_times(schedule, detail::usual_time, 0);

  using Moment = std::tuple<double, bool, int>;  // The time, whether it is a pass that starts then, and the chunk.
  std::vector<std::vector<std::pair<Moment, PipelineAction>>> timed(passes.size());
  for (const std::vector<PipelineAction>& own : passes) {
    for (PipelineAction action : own) {
      const int stage = detail::stage_of(schedule, action);
      timed[stage].push_back({{ends[action] - detail::usual_time(action), true, 0}, action});
      const auto taker = detail::taker_of(schedule, action);
      if (!taker || passes.size() == 1) continue;
      const Moment ready{ends[action], false, action.chunk};
      action.kind = ActionKind::send;
      timed[stage].emplace_back(ready, action);
      action.kind = ActionKind::receive;
      timed[detail::stage_of(schedule, *taker)].emplace_back(ready, action);
    }
  }
  for (std::size_t stage = 0; stage < passes.size(); ++stage) {
    std::ranges::sort(timed[stage], {}, &std::pair<Moment, PipelineAction>::first);
    schedule.actions[stage].clear();
    for (const auto& [moment, action] : timed[stage]) schedule.actions[stage].push_back(action);
  }
  return schedule;
}

}  // namespace tessera
