#include "tessera/plan/plan.hpp"

#include <algorithm>
#include <map>

#include "parameter/parameter_state.hpp"
#include "plan/pass_timer.hpp"
#include "plan/stages.hpp"

namespace tessera {
namespace {

/// The memory that the model's parameters hold: weights, working copies and gradients.
PlannedMemory held_by(const ParameterList& model) {
  PlannedMemory memory;
  for (const NamedParameter& entry : model) {
    const detail::ParameterState::Footprint own = entry.parameter.state().footprint();
    memory.weights += own.weights;
    memory.working_copies += own.working_copies;
    memory.gradients += own.gradient;
  }
  return memory;
}

PlannedMemory run_and_watch_memory(detail::Simulation& simulation, const ParameterList& model,
                                   const std::function<void()>& step, bool warms_up) {
  Device& device = simulation.rank().device();
  PlannedMemory memory;
  std::int64_t last_looked = 0;
  // Asking every parameter is slow, so the breakdown is that of a moment within 1% of the peak.
  simulation.on_allocation = [&](std::int64_t live) {
    if (live <= last_looked + last_looked / 100) return;
    last_looked = live;
    memory = held_by(model);
  };
  device.reset_peak();
  if (warms_up) step();
  simulation.restart();
  step();
  simulation.on_allocation = nullptr;
  memory.optimizer = device.usage().live_bytes - held_by(model).peak();
  memory.activations = device.usage().peak_bytes - memory.peak();
  return memory;
}

struct StagePlan {
  Plan plan;
  std::int64_t own_parameters = 0;
  std::vector<detail::TimedSchedule> schedules{};
};

StagePlan plan_stage(const Mesh& mesh, int stage, const Training& training, const Hardware& hardware, bool warms_up) {
  detail::Simulation simulation(mesh, stage, hardware);
  detail::PassTimer timer(simulation);
  simulation.rank().tape().pipeline_observer = &timer;
  StagePlan found{{.mesh = mesh}};
  Plan& plan = found.plan;
  int runs = 0;
  training(simulation.rank(), [&](const ParameterList& model, const std::function<void()>& step) {
    ++runs;
    plan.parameters = model.weight_count();
    std::vector<NamedParameter> own;
    for (const NamedParameter& entry : model) {
      plan.tensors.push_back({entry.path, entry.parameter.layout(), entry.parameter.shape()});
      if (entry.parameter.is_on_this_stage()) own.push_back(entry);
    }
    found.own_parameters = ParameterList(own).weight_count();
    const auto timed_step = [&] {
      timer.schedules.clear();
      step();
    };
    plan.memory = run_and_watch_memory(simulation, own, timed_step, warms_up);
    plan.memory.reserved = simulation.reserved_bytes();
    plan.collectives = simulation.traffic();
    plan.kernels = simulation.kernels();
    plan.seconds = simulation.seconds();
  });
  if (runs != 1) throw InputError("plan_training: the training must call `run` once, with its model and its step");
  found.schedules = std::move(timer.schedules);
  return found;
}

/// Each schedule with the stages' own times, and then the longest of what a stage does besides, such as its update.
/// Unless a step has run before, the first microbatch is slower than it would be, and counts as the second.
double pipelined_seconds(const std::vector<StagePlan*>& stages, const std::vector<int>& stand_ins, bool is_warm) {
  double besides = 0, scheduled = 0;
  for (const StagePlan* stage : stages) {
    double own = stage->plan.seconds;
    for (const detail::TimedSchedule& timed : stage->schedules) own -= timed.busy_seconds;
    besides = std::max(besides, own);
  }
  for (std::size_t i = 0; i < stages[0]->schedules.size(); ++i) {
    double transfer = 0;
    for (const StagePlan* stage : stages) transfer = std::max(transfer, stage->schedules.at(i).transfer_seconds);
    const auto seconds = [&](PipelineAction action) {
      const int stage = action.chunk % static_cast<int>(stages.size());
      if (!is_warm && stages[0]->schedules[i].schedule.microbatches > 1)
        action.microbatch = std::max(action.microbatch, 1);
      action.chunk += stand_ins[stage] - stage;
      return stages[stage]->schedules[i].seconds[action];
    };
    scheduled += detail::schedule_seconds(stages[0]->schedules[i].schedule, seconds, transfer);
  }
  return scheduled + besides;
}

}  // namespace

std::optional<bool> Plan::fits(const Hardware& hardware) const {
  if (extrapolated && memory.fits(hardware)) return std::nullopt;
  return memory.fits(hardware);
}

double Plan::flops() const {
  double total = 0;
  for (const PlannedKernel& kernel : kernels) total += kernel.flops;
  return total;
}

double Plan::compute_seconds() const {
  double total = 0;
  for (const PlannedKernel& kernel : kernels) total += kernel.seconds;
  return total;
}

double Plan::bubble_seconds() const {
  return stages.empty() ? 0 : seconds - std::ranges::max(stages, {}, &PlannedStage::busy_seconds).busy_seconds;
}

Plan detail::plan_stages(const Mesh& mesh, const Training& training, const Hardware& hardware,
                         const StandIn& stand_in) {
  hardware.check();
  std::map<int, StagePlan> planned;
  std::vector<StagePlan*> stages;
  std::vector<int> stand_ins;
  for (int stage = 0; stage < mesh.stages(); ++stage) {
    const int other = stand_ins.emplace_back(stand_in && stage > 0 ? stand_in(stage) : stage);
    if (!planned.contains(other)) planned.emplace(other, plan_stage(mesh, other, training, hardware, !stand_in));
    stages.push_back(&planned.at(other));
  }
  Plan plan = std::ranges::max(stages, {}, [](const StagePlan* stage) { return stage->plan.seconds; })->plan;
  if (mesh.stages() == 1) return plan;
  for (const StagePlan* stage : stages) {
    const PlannedMemory& memory = stage->plan.memory;
    plan.stages.push_back({stage->own_parameters, memory, stage->plan.seconds});
    if (memory.peak() + memory.reserved > plan.memory.peak() + plan.memory.reserved) plan.memory = memory;
  }
  plan.seconds = pipelined_seconds(stages, stand_ins, !stand_in);
  plan.extrapolated = static_cast<bool>(stand_in);
  return plan;
}

Plan plan_training(const Mesh& mesh, const Training& training, const Hardware& hardware) {
  return detail::plan_stages(mesh, training, hardware);
}

}  // namespace tessera
