#include <fmt/format.h>
#include <fmt/ranges.h>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/plan/report.hpp"
#include "tessera/plan/training_planner.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::cli {
namespace {

Hardware hardware_for(const PlanCommand& options) {
  const ModelSettings& settings = options.settings;
  const std::string name = options.hardware.value_or(settings.device_kind() == DeviceKind::cuda ? "h100" : "cpu");
  std::optional<Hardware> hardware = find_hardware(name);
  std::error_code ignored;
  if (!hardware && !std::filesystem::exists(name, ignored)) {
    throw InputError(fmt::format("--hardware: '{}' is not a file or one of {}{}", name,
                                 fmt::join(hardware_names(), ", "), did_you_mean(name, hardware_names())));
  }
  if (!hardware) hardware = read_hardware(name);
  if (settings.device.given() && hardware->kind != settings.device_kind())
    throw InputError(fmt::format("--hardware {} is not of the kind that --device {} names", name, *settings.device));
  hardware->memory_bytes = options.memory_bytes.value_or(hardware->memory_bytes);
  return *hardware;
}

/// Before a search, which may be long.
void require_tensors(const TrainingPlanner& planner, const std::vector<std::string>& paths) {
  if (paths.empty()) return;
  const std::vector<std::string> known = planner.parameter_paths();
  for (const std::string& path : paths) {
    if (std::ranges::count(known, path) == 0)
      throw InputError(fmt::format("--draw: the model has no tensor '{}'{}", path, did_you_mean(path, known)));
  }
}

std::string drawings(const Plan& plan, const std::vector<std::string>& paths) {
  std::string text;
  for (const PlannedTensor& tensor : plan.tensors) {
    if (std::ranges::count(paths, tensor.path) > 0)
      text += fmt::format("\n{}: {}", tensor.path, draw(plan.mesh, tensor.layout, tensor.shape));
  }
  return text;
}

Json headline_of(const Plan& plan, const Hardware& hardware, double tokens) {
  Json result{{"mesh", to_string(plan.mesh)}, {"peak_bytes_per_rank", plan.memory.peak()}};
  const MemoryChoices choices = plan.choices.value();
  result.update(Json{{"reserved_bytes", plan.memory.reserved},
                     {"remat", choices.remat},
                     {"zero1", choices.zero1},
                     {"accumulate", choices.accumulate},
                     {"batch_split", choices.batch_split},
                     {"pipeline_chunks", choices.pipeline_chunks}});
  if (const std::optional<bool> fits = plan.fits(hardware)) result["fits"] = *fits;
  result["step_seconds"] = plan.seconds;
  result["compute_seconds"] = plan.compute_seconds();
  result["tokens_per_s"] = tokens / plan.seconds;
  return result;
}

Json collectives_of(const Plan& plan) {
  Json collectives = Json::array();
  for (const auto& [kind, axes, dtype, calls, bytes] : plan.collectives) {
    Json names = Json::array();
    for (const Name& axis : axes) names.push_back(to_string(axis));
    collectives.push_back(
        {{"kind", to_string(kind)}, {"axes", names}, {"dtype", to_string(dtype)}, {"calls", calls}, {"bytes", bytes}});
  }
  return collectives;
}

Json details_of(const Plan& plan, const Hardware& hardware) {
  const auto listed = [](const Dims& dims) { return std::vector(dims.begin(), dims.end()); };
  Json kernels = Json::array(), tensors = Json::array();
  for (const auto& [name, calls, flops, seconds] : plan.kernels)
    kernels.push_back({{"name", name}, {"calls", calls}, {"flops", flops}, {"seconds", seconds}});
  for (const auto& [path, layout, shape] : plan.tensors) {
    tensors.push_back({{"name", path},
                       {"layout", to_string(layout)},
                       {"shape", listed(sizes(shape))},
                       {"local_shape", listed(shard_of(plan.mesh, 0, layout, shape).extents)}});
  }
  const Json memory{{"weights", plan.memory.weights},
                    {"working_copies", plan.memory.working_copies},
                    {"gradients", plan.memory.gradients},
                    {"optimizer", plan.memory.optimizer},
                    {"activations", plan.memory.activations}};
  Json stages = Json::array();
  for (const auto& [parameters, own, busy] : plan.stages)
    stages.push_back({{"parameters", parameters}, {"peak_bytes_per_rank", own.peak()}, {"busy_seconds", busy}});
  return {{"parameters", plan.parameters},
          {"stages", stages},
          {"pipeline_cuts", plan.pipeline_cuts},
          {"bubble_seconds", plan.bubble_seconds()},
          {"ranks", plan.mesh.size()},
          {"hardware", hardware.name},
          {"memory", memory},
          {"collectives", collectives_of(plan)},
          {"collective_bytes", bytes_by_axis(plan.collectives)},
          {"flops_per_rank", plan.flops()},
          {"kernels", kernels},
          {"tensors", tensors}};
}

std::vector<Plan> search_with_bar(const TrainingPlanner& planner, int devices, bool exact) {
  std::optional<ProgressBar> bar;
  const auto show = [&bar](std::int64_t done, std::int64_t total) {
    if (!bar) bar.emplace(true, "mesh", 0, total);
    bar->update(done, "");
  };
  return planner.search(devices, {exact, show});
}

}  // namespace

void run_plan(const PlanCommand& command) {
  const Hardware hardware = hardware_for(command);
  Console console;
  const TrainingPlanner planner(command.settings, {.source = {.reporter = console.reporter()}}, hardware);
  require_tensors(planner, command.draw);
  const TrainSettings& settings = planner.settings();
  const auto tokens = static_cast<double>(*settings.batch * *settings.seq);

  const std::vector<Plan> plans =
      command.devices ? search_with_bar(planner, *command.devices, command.exact) : std::vector<Plan>();
  const Plan plan = plans.empty() ? planner.plan() : planner.plan(plans[0].mesh, plans[0].choices.value());
  const std::string drawn = drawings(plan, command.draw);
  if (command.json) {
    Json result = headline_of(plan, hardware, tokens);
    result.update(details_of(plan, hardware));
    for (const Plan& other : plans)
      result["meshes"].emplace_back(headline_of(other, hardware, tokens))["extrapolated"] = other.extrapolated;
    return print(printable(drawn) + line_of(result));
  }
  print(printable(fmt::format("{}{}\na batch of {} x {} tokens in {}: about {:.0f} tokens/s, by estimate\n{}",
                              plans.empty() ? "" : describe(plans, hardware) + '\n', describe(plan, hardware),
                              *settings.batch, *settings.seq, *settings.dtype, tokens / plan.seconds, drawn)));
}

}  // namespace tessera::cli
