#include <fmt/format.h>

#include <algorithm>

#include "pipeline/passes.hpp"
#include "runtime/refuse.hpp"

namespace tessera {
namespace detail {
namespace {

constexpr const char* schedule_subject = "pipeline schedule";

PipelineAction forward_twin(const PipelineAction& action) {
  return {Direction::forward, action.chunk, action.microbatch};
}

/// Offers each stage its next actions until `take` takes no more. It may move other stages on too.
template <class Take>
void run_to_the_end(const PipelineSchedule& schedule, const Take& take) {
  std::vector<std::size_t> next(schedule.actions.size());
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (std::size_t stage = 0; stage < next.size(); ++stage) {
      const std::vector<PipelineAction>& own = schedule.actions[stage];
      for (; next[stage] < own.size() && take(stage, own[next[stage]], next); ++next[stage]) has_moved = true;
    }
  }
  std::string stuck;
  for (std::size_t stage = 0; stage < next.size(); ++stage) {
    if (next[stage] == schedule.actions[stage].size()) continue;
    stuck += fmt::format("{}stage {} at '{}'", stuck.empty() ? "" : ", ", stage,
                         to_string(schedule.actions[stage][next[stage]]));
  }
  if (!stuck.empty()) refuse(schedule_subject, "it never ends. These wait for ever: {}", stuck);
}

/// A send and its receive happen together, when both stages have come to them.
void require_end_without_buffers(const PipelineSchedule& schedule) {
  enum Progress : std::uint8_t { due, computed, delivered };
  ByPass<Progress> progress(schedule, due);
  run_to_the_end(schedule, [&](std::size_t /*stage*/, PipelineAction action, std::vector<std::size_t>& next) {
    if (action.kind == ActionKind::receive) return false;
    if (action.kind == ActionKind::compute) {
      const auto giver = giver_of(schedule, action);
      if (giver && progress[*giver] != delivered) return false;
      if (action.pass == Direction::backward && progress[forward_twin(action)] == due) return false;
      progress[action] = schedule.actions.size() == 1 ? delivered : computed;
      return true;
    }
    const auto taker = taker_of(schedule, action);
    if (!taker || progress[action] != computed) return false;
    const int peer = stage_of(schedule, *taker);
    action.kind = ActionKind::receive;
    if (next[peer] == schedule.actions[peer].size() || schedule.actions[peer][next[peer]] != action) return false;
    ++next[peer];
    progress[action] = delivered;
    return true;
  });
}

}  // namespace

void require_each_pass_once(const PipelineSchedule& schedule) {
  std::int64_t computed = 0;
  for (const std::vector<PipelineAction>& own : schedule.actions)
    computed += std::ranges::count(own, ActionKind::compute, &PipelineAction::kind);
  if (schedule.microbatches < 1 || schedule.actions.empty() || schedule.chunks < std::ssize(schedule.actions))
    refuse(schedule_subject, "it needs a stage, a microbatch, and a chunk for each stage");
  if (const auto needed = std::int64_t{2} * schedule.chunks * schedule.microbatches; computed < needed) {
    refuse(schedule_subject, "it has {} passes, and {} chunks with {} microbatches need {}", computed, schedule.chunks,
           schedule.microbatches, needed);
  }
  ByPass<int> runs(schedule);
  for (int stage = 0; stage < std::ssize(schedule.actions); ++stage) {
    for (const PipelineAction& action : schedule.actions[stage]) {
      const auto refuse_it = [&](const char* why) {
        refuse(schedule_subject, "stage {} has '{}'{}", stage, to_string(action), why);
      };
      if (std::min(action.chunk, action.microbatch) < 0 || action.chunk >= schedule.chunks ||
          action.microbatch >= schedule.microbatches)
        refuse_it(", which is outside its chunks or microbatches");
      if (action.kind != ActionKind::receive && stage_of(schedule, action) != stage)
        refuse_it(", and another stage has that chunk");
      if (action.kind == ActionKind::compute && runs[action]++ > 0) refuse_it(" twice");
    }
  }
}

ByPass<double> end_times(const PipelineSchedule& schedule, const std::function<double(const PipelineAction&)>& seconds,
                         double transfer_seconds) {
  ByPass<double> ends(schedule, -1);
  std::vector<double> free_from(schedule.actions.size());
  run_to_the_end(schedule, [&](std::size_t stage, const PipelineAction& action, const auto& /*next*/) {
    if (action.kind != ActionKind::compute) return true;
    const auto giver = giver_of(schedule, action);
    if ((giver && ends[*giver] < 0) || (action.pass == Direction::backward && ends[forward_twin(action)] < 0))
      return false;
    const double start = std::max(free_from[stage], giver ? ends[*giver] + transfer_seconds : 0);
    free_from[stage] = ends[action] = start + seconds(action);
    return true;
  });
  return ends;
}

double schedule_seconds(const PipelineSchedule& schedule, const std::function<double(const PipelineAction&)>& seconds,
                        double transfer_seconds) {
  ByPass<double> ends = end_times(schedule, seconds, transfer_seconds);
  double last = 0;
  for (int i = 0; i < schedule.microbatches; ++i) last = std::max(last, ends[{Direction::backward, 0, i}]);
  return last;
}

}  // namespace detail

ScheduleReport check_schedule(const PipelineSchedule& schedule) {
  detail::require_each_pass_once(schedule);
  detail::require_end_without_buffers(schedule);
  const double work = 3.0 * schedule.chunks * schedule.microbatches / static_cast<double>(schedule.actions.size());
  ScheduleReport report{1 - work / detail::schedule_seconds(schedule, detail::usual_time, 0), {}};
  for (const std::vector<PipelineAction>& own : schedule.actions) {
    int held = 0, most = 0;
    for (const PipelineAction& action : own) {
      if (action.kind == PipelineAction::Kind::compute) held += action.pass == PipelineAction::Pass::forward ? 1 : -1;
      most = std::max(most, held);
    }
    report.peak_held.push_back(most);
  }
  return report;
}

}  // namespace tessera
