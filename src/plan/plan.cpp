#include "tessera/plan/plan.hpp"

#include "parameter/parameter_state.hpp"
#include "plan/simulation.hpp"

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
                                   const std::function<void()>& step) {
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
  step();
  simulation.restart();
  step();
  simulation.on_allocation = nullptr;
  memory.optimizer = device.usage().live_bytes - held_by(model).peak();
  memory.activations = device.usage().peak_bytes - memory.peak();
  return memory;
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

Plan plan_training(const Mesh& mesh, const Training& training, const Hardware& hardware) {
  hardware.check();
  detail::Simulation simulation(mesh, hardware);
  Plan plan{.mesh = mesh};
  int runs = 0;
  training(simulation.rank(), [&](const ParameterList& model, const std::function<void()>& step) {
    ++runs;
    plan.parameters = model.weight_count();
    for (const auto& [path, parameter, aliases] : model)
      plan.tensors.push_back({path, parameter.layout(), parameter.shape()});
    plan.memory = run_and_watch_memory(simulation, model, step);
    plan.memory.reserved = simulation.reserved_bytes();
    plan.collectives = simulation.rank().communicator().traffic();
    plan.kernels = simulation.kernels();
    plan.seconds = simulation.seconds();
  });
  if (runs != 1) throw InputError("plan_training: the training must call `run` once, with its model and its step");
  return plan;
}

}  // namespace tessera
