#include "own_commands.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <memory>

#include "own_benchmarks.hpp"

namespace tessera::bench {
namespace {

struct OwnOptions {
  OwnBenchmark benchmark;
  StepShape step;
  ProductShape product;
  std::int64_t bytes = 1 << 24;
  bool json = false;
};

void print_result(const Result& result, bool json) {
  std::string line = json ? fmt::format(R"({{"name": "{}")", result.name) : result.name + ":";
  for (const auto& [name, value] : result.figures)
    line += json ? fmt::format(R"(, "{}": {:.9g})", name, value) : fmt::format("  {} {:.4g}", name, value);
  fmt::print("{}{}\n", line, json ? "}" : "");
  std::fflush(stdout);
}

}  // namespace

void add_placement(CLI::App& command, Placement& placement) {
  command.add_option("--mesh", placement.mesh, "Axis sizes, such as data=2,tensor=2");
  command.add_option("--device", placement.device, "Where to compute")->check(CLI::IsMember({"cpu", "cuda"}));
  command.add_option("--threads", placement.threads, "Of this process; 0 means all cores")->check(CLI::Range(0, 4096));
}

void add_own_commands(CLI::App& app) {
  const auto own = std::make_shared<OwnOptions>();
  own->benchmark.report = [&json = own->json](const Result& result) { print_result(result, json); };
  const CLI::Range extent(1, 1 << 24);
  const auto add = [&](const char* name, const char* purpose, void (*run)(const OwnOptions&)) {
    CLI::App* command = app.add_subcommand(name, purpose)->callback([own, run] { run(*own); });
    command->option_defaults()->always_capture_default();
    add_placement(*command, own->benchmark.placement);
    command->add_option("--rounds", own->benchmark.rounds, "Timed runs, whose median counts")->check(extent);
    command->add_flag("--json", own->json, "Print one JSON object per line");
    return command;
  };

  CLI::App* step =
      add("step", "Time a training step", [](const OwnOptions& all) { time_step(all.benchmark, all.step); });
  step->add_option("model", own->step.model, "A preset, or a folder with a config.json")->required();
  step->add_option("--set", own->step.settings, "Overrides a field of the config: key=value")->allow_extra_args(false);
  step->add_option("--batch", own->step.batch, "Rows over all ranks")->check(extent);
  step->add_option("--seq", own->step.length, "Positions in each")->check(extent);
  step->add_option("--dtype", own->step.dtype, "The compute type")->check(CLI::IsMember({"float32", "bfloat16"}));
  step->add_option("--quantization", own->step.recipe, "A recipe's name");
  step->add_flag("--zero1", own->step.zero1, "Splits the optimizer's state over data");
  step->add_flag("--remat", own->step.remat, "Computes each layer again in the backward pass");

  CLI::App* product =
      add("product", "Time one product", [](const OwnOptions& all) { time_product(all.benchmark, all.product); });
  product->add_option("-m", own->product.m, "Rows, in each group")->check(extent);
  product->add_option("-n", own->product.n, "Columns of the result")->check(extent);
  product->add_option("-k", own->product.k, "The length of each sum")->check(extent);
  product->add_option("--groups", own->product.groups, "Makes it a grouped product")->check(extent);
  product->add_option("--weights", own->product.weights, "Their type; fp8 has a scale per column")
      ->check(CLI::IsMember({"fp8", "bfloat16", "float32"}));
  for (CLI::App* command : {step, product}) {
    command->add_option("--peak", own->benchmark.peak_gigaflops, "GFLOP/s of one rank; on a CPU it is measured")
        ->check([](const std::string& text) {
          double peak = 0;
          return CLI::detail::lexical_cast(text, peak) && std::isfinite(peak) && peak > 0 ? "" : "must be above 0";
        });
    command->add_flag("--paced", own->benchmark.paced, "Waits for a line of input before each round, and reports each");
  }

  add("collectives", "Time each collective over each axis",
      [](const OwnOptions& all) { time_collectives(all.benchmark, all.bytes); })
      ->add_option("--bytes", own->bytes, "Of a rank's array")
      ->check(CLI::PositiveNumber);
  add("operation", "Time a tiny operation with its gradient",
      [](const OwnOptions& all) { time_operation(all.benchmark); });
}

}  // namespace tessera::bench
