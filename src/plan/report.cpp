#include "tessera/plan/report.hpp"

#include <fmt/format.h>

#include "comm/traffic.hpp"
#include "plan/text_table.hpp"
#include "tensor/movement.hpp"

namespace tessera {
namespace {

using detail::text_table;
using detail::TextRow;

/// Formats `amount` in the largest of `units` that it reaches. Each unit is `step` times the one before.
std::string in_units(double amount, double step, const std::vector<const char*>& units) {
  std::size_t unit = 0;
  for (; amount >= step && unit + 1 < units.size(); ++unit) amount /= step;
  return fmt::format("{:.{}f} {}", amount, unit == 0 ? 0 : amount < 10 ? 2 : 1, units[unit]);
}

std::string as_bytes(std::int64_t bytes) {
  return in_units(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}
std::string as_flops(double flops) { return in_units(flops, 1000, {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"}); }
std::string as_time(double seconds) { return in_units(seconds * 1e6, 1000, {"us", "ms", "s"}); }

/// `path` with `*` for each part that is a number.
std::string without_numbers(const std::string& path) {
  std::string pattern;
  for (std::size_t first = 0, end = 0; first <= path.size(); first = end + 1) {
    end = std::min(path.find('.', first), path.size());
    const std::string part = path.substr(first, end - first);
    pattern += (first == 0 ? "" : ".") + (part.find_first_not_of("0123456789") == std::string::npos ? "*" : part);
  }
  return pattern;
}

std::string tensors_table(const Plan& plan) {
  struct Alike {
    TextRow cells;
    std::string first_path;
    int count = 0;
  };
  std::vector<Alike> kinds;
  for (const auto& [path, layout, shape] : plan.tensors) {
    const TextRow cells{without_numbers(path), to_string(sizes(shape)),
                        to_string(shard_of(plan.mesh, 0, layout, shape).extents),
                        to_string(detail::effective(layout, plan.mesh))};
    const auto known = std::ranges::find(kinds, cells, &Alike::cells);
    ++(known != kinds.end() ? *known : kinds.emplace_back(Alike{cells, path})).count;
  }
  std::vector<TextRow> rows{{"tensor", "count", "shape", "on a rank", "layout"}};
  for (const auto& [cells, first_path, count] : kinds)
    rows.push_back({count == 1 ? first_path : cells[0], std::to_string(count), cells[1], cells[2], cells[3]});
  return text_table(rows, "<>");
}

std::string memory_table(const PlannedMemory& memory, const Hardware& hardware) {
  const char* verdict = memory.fits(hardware) ? "fits in" : "DOES NOT FIT in";
  return text_table({{"memory of a rank", "at its peak"},
                     {"weights", as_bytes(memory.weights)},
                     {"working copies", as_bytes(memory.working_copies)},
                     {"gradients", as_bytes(memory.gradients)},
                     {"optimizer", as_bytes(memory.optimizer)},
                     {"activations", as_bytes(memory.activations)},
                     {"CUDA and NCCL", as_bytes(memory.reserved)},
                     {"total", as_bytes(memory.peak() + memory.reserved),
                      fmt::format("{} {}", verdict, as_bytes(hardware.memory_bytes))}},
                    "<>");
}

std::string stages_table(const Plan& plan) {
  if (plan.stages.empty()) return "";
  const double most_busy = std::ranges::max(plan.stages, {}, &PlannedStage::busy_seconds).busy_seconds;
  std::vector<TextRow> rows{{"stage", "layers", "weights", "peak memory", "busy", ""}};
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    const auto& [parameters, memory, busy] = plan.stages[i];
    std::string layers;
    for (std::size_t chunk = i; chunk < plan.pipeline_cuts.size(); chunk += plan.stages.size())
      layers += fmt::format("{}{}", chunk == i ? "" : " + ", plan.pipeline_cuts[chunk]);
    rows.push_back(
        {std::to_string(i), layers, in_units(static_cast<double>(parameters), 1000, {"", "k", "M", "B"}),
         as_bytes(memory.peak() + memory.reserved), as_time(busy),
         std::string(memory.peak() == plan.memory.peak() ? "fullest " : "") + (busy == most_busy ? "busiest" : "")});
  }
  return text_table(rows, ">>>>>") + '\n';
}

std::string collectives_table(const Plan& plan) {
  if (plan.collectives.empty()) return "  no collectives\n";
  std::vector<TextRow> rows{{"collective", "axes", "type", "calls", "sent by a rank"}};
  for (const auto& [kind, axes, dtype, calls, bytes] : plan.collectives) {
    rows.push_back({std::string(to_string(kind)), to_string(axes), std::string(to_string(dtype)), std::to_string(calls),
                    as_bytes(bytes)});
  }
  return text_table(rows, "<<<>>");
}

std::string kernels_table(const Plan& plan) {
  constexpr std::size_t named = 8;
  std::vector<PlannedKernel> shown;
  for (const PlannedKernel& kernel : plan.kernels) {
    if (shown.size() <= named) shown.push_back({shown.size() < named ? kernel.name : "others"});
    shown.back().calls += kernel.calls;
    shown.back().flops += kernel.flops;
    shown.back().seconds += kernel.seconds;
  }
  std::vector<TextRow> rows{{"kernel", "calls", "products", "estimate"}};
  for (const auto& [name, calls, flops, seconds] : shown)
    rows.push_back({name, std::to_string(calls), flops > 0 ? as_flops(flops) : "", as_time(seconds)});
  const double waiting = plan.seconds - plan.compute_seconds() - plan.bubble_seconds();
  rows.push_back({"waiting for transfers", "", "", as_time(std::max(waiting, 0.0))});
  if (!plan.stages.empty()) rows.push_back({"waiting for other stages", "", "", as_time(plan.bubble_seconds())});
  rows.push_back({"step", "", as_flops(plan.flops()), as_time(plan.seconds)});
  return text_table(rows, "<>>>");
}

}  // namespace

std::string to_string(const MemoryChoices& choices) {
  std::string text = std::string(choices.remat ? " --remat" : "") + (choices.zero1 ? " --zero1" : "");
  if (choices.accumulate > 1) text += fmt::format(" --accumulate {}", choices.accumulate);
  if (choices.batch_split) text += " --batch-split";
  if (choices.pipeline_chunks > 1) text += " --pipeline-schedule interleaved";
  if (choices.pipeline_chunks > 2) text += fmt::format(" --pipeline-chunks {}", choices.pipeline_chunks);
  return text.empty() ? text : text.substr(1);
}

std::string describe(const Plan& plan, const Hardware& hardware) {
  const std::string choices = to_string(plan.choices.value_or(MemoryChoices()));
  return fmt::format("{} parameters on the mesh {}, of {} ranks, for {}{}\n\n{}\n{}\n{}\n{}", plan.parameters,
                     to_string(plan.mesh), plan.mesh.size(), hardware.name, choices.empty() ? "" : ", with " + choices,
                     tensors_table(plan), stages_table(plan) + memory_table(plan.memory, hardware),
                     collectives_table(plan), kernels_table(plan));
}

std::string describe(const std::vector<Plan>& plans, const Hardware& hardware) {
  std::vector<TextRow> rows{{"mesh", "step", "waiting", "sent by a rank", "peak memory", "", "with"}};
  for (const Plan& plan : plans) {
    const double waiting = plan.seconds > 0 ? std::max(1 - plan.compute_seconds() / plan.seconds, 0.0) : 0;
    const std::optional<bool> fits = plan.fits(hardware);
    const char* about = plan.extrapolated ? "~" : "";
    rows.push_back({to_string(plan.mesh), about + as_time(plan.seconds), fmt::format("{:.0f}%", 100 * waiting),
                    as_bytes(detail::total_bytes(plan.collectives)),
                    about + as_bytes(plan.memory.peak() + plan.memory.reserved),
                    !fits   ? "may fit"
                    : *fits ? ""
                            : "does not fit",
                    to_string(plan.choices.value_or(MemoryChoices()))});
  }
  const bool explain = std::ranges::any_of(plans, &Plan::extrapolated);
  return text_table(rows, "<>>>>") + (explain ? "  ~ is extrapolated from fewer layers or stages\n" : "");
}

}  // namespace tessera
