#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "experts_benchmark.hpp"
#include "kernels_benchmark.hpp"
#include "own_commands.hpp"
#include "recipes_benchmark.hpp"
#include "tessera/runtime/device.hpp"
#include "tessera/runtime/error.hpp"

namespace {

using tessera::bench::Measurement;

void print_json(const Measurement& row, int threads) {
  const std::string narrow_peer =
      row.bfloat16_peer_seconds ? fmt::format(R"(, "bfloat16_peer_seconds": {:.6g})", *row.bfloat16_peer_seconds) : "";
  fmt::print(R"({{"kernel": "{}", "weights": "{}", "inputs": "{}", "pass": "{}", "scales": "{}", "m": {}, "n": {}, )"
             R"("k": {}, "groups": {}, "load": "{}", "threads": {}, "seconds": {:.6g}, "peer": "{}", )"
             R"("peer_seconds": {:.6g}{}}})"
             "\n",
             row.kernel, row.weights, row.inputs, row.pass, row.scales, row.m, row.n, row.k, row.groups, row.load,
             threads, row.seconds, row.peer, row.peer_seconds, narrow_peer);
}

template <class... Cells>
void print_cells(const Cells&... cells) {
  fmt::print("{:<7}{:<9}{:<9}{:<16}{:<8}{:>5}{:>6}{:>6}{:>7}{:>8}{:>10}{:>9}{:>10}{:>11}\n", cells...);
}

void print_table_row(const Measurement& row) {
  const double gigaflops = 2e-9 * static_cast<double>(row.m * row.n * row.k * row.groups) / row.seconds;
  const auto speed_up = [&row](std::optional<double> peer) {
    return peer ? fmt::format("{:.2f}x", *peer / row.seconds) : "";
  };
  print_cells(row.kernel, row.weights, row.inputs, row.pass, row.scales, row.m, row.n, row.k, row.groups, row.load,
              fmt::format("{:.3f}", row.seconds * 1e3), fmt::format("{:.1f}", gigaflops), speed_up(row.peer_seconds),
              speed_up(row.bfloat16_peer_seconds));
}

void report_dispatch(const tessera::bench::Placement& placement, const tessera::bench::DispatchShape& shape,
                     bool json) {
  const auto measured = tessera::bench::measure_dispatch(placement, shape);
  if (!measured) return;
  const tessera::bench::DispatchMeasurement& found = *measured;
  const double speed = static_cast<double>(shape.tokens_per_rank) / found.seconds;
  const double share = found.bytes_per_second / found.copy_bytes_per_second;
  if (json) {
    fmt::print(R"({{"seconds": {:.6g}, "bytes_per_s": {:.6g}, "copy_bytes_per_s": {:.6g}, "share": {:.4f}, )"
               R"("tokens_per_s_per_rank": {:.6g}}})"
               "\n",
               found.seconds, found.bytes_per_second, found.copy_bytes_per_second, share, speed);
  } else {
    fmt::print(
        "dispatch and combine: {:.1f} ms, {:.0f} tokens/s a rank, {:.1f} GB/s, which is {:.0f}% of the {:.1f} GB/s of "
        "a copy\n",
        found.seconds * 1e3, speed, found.bytes_per_second / 1e9, share * 100, found.copy_bytes_per_second / 1e9);
  }
}

void report_overlap(double latency_ms, double megabytes_per_s, bool delay_all, bool json) {
  const auto only = delay_all ? std::nullopt : std::optional(tessera::Collective::all_to_all);
  const auto found = tessera::bench::measure_overlap({latency_ms / 1e3, megabytes_per_s * 1e6, only});
  for (const auto& [schedule, times] : {std::pair{"plain", found.plain}, {"split", found.split}}) {
    if (json) {
      fmt::print(R"({{"schedule": "{}", "seconds": {:.6g}, "delayed_seconds": {:.6g}, "exposed_seconds": {:.6g}}})"
                 "\n",
                 schedule, times.seconds, times.delayed_seconds, times.exposed_seconds);
    } else {
      fmt::print(
          "{}: a pass takes {:.0f} ms, and {:.0f} ms on the link, which adds {:.0f} ms of waiting for all-to-alls\n",
          schedule, times.seconds * 1e3, times.delayed_seconds * 1e3, times.exposed_seconds * 1e3);
    }
  }
  if (json) {
    fmt::print(R"({{"latency_ms": {}, "megabytes_per_s": {}, "hidden": {:.4f}}})"
               "\n",
               latency_ms, megabytes_per_s, found.hidden());
  } else {
    fmt::print("at {} ms and {} MB/s, the split hides {:.0f}% of that\n", latency_ms, megabytes_per_s,
               found.hidden() * 100);
  }
}

void report_recipes(const std::string& model, int rounds, bool json) {
  for (const auto& [recipe, seconds, ratio] : tessera::bench::measure_recipes(model, rounds)) {
    if (json) {
      fmt::print(R"({{"recipe": "{}", "seconds": {:.6g}, "ratio": {:.4f}}})"
                 "\n",
                 recipe, seconds, ratio);
    } else {
      fmt::print("{:<16}{:>8.3f} s{:>7.2f}x\n", recipe, seconds, ratio);
    }
  }
}

int run(int argc, char** argv) {
  CLI::App app("Measures tessera on this machine.", "tessera-bench");
  app.require_subcommand(1);
  bool json = false;
  int threads = tessera::available_threads();
  double seconds_each = 0.8;
  const std::vector<std::string> all_kernels{"gemm", "gmm", "tgmm"};
  std::vector<std::string> wanted = all_kernels;
  CLI::App* kernels = app.add_subcommand("kernels", "Time fp8 and bfloat16 products against oneDNN");
  kernels->add_flag("--json", json, "Print one JSON object per line");
  kernels->add_option("--kernel", wanted, "Time only these kernels")->check(CLI::IsMember(all_kernels));
  kernels->add_option("--threads", threads, "Threads for each side")->check(CLI::Range(1, 4096))->capture_default_str();
  kernels->add_option("--seconds", seconds_each, "Time to spend on each row")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  CLI::App* dispatch = app.add_subcommand("dispatch", "Time dispatch and combine against a plain copy");
  tessera::bench::Placement placement{"expert=2"};
  tessera::bench::DispatchShape dispatched;
  tessera::bench::add_placement(*dispatch, placement);
  dispatch->option_defaults()->always_capture_default();
  dispatch->add_option("--tokens", dispatched.tokens_per_rank, "On each rank")->check(CLI::Range(1, 1 << 24));
  dispatch->add_option("--width", dispatched.width, "Of a token")->check(CLI::Range(1, 1 << 20));
  dispatch->add_option("--experts", dispatched.experts, "Over all ranks")->check(CLI::Range(1, 4096));
  dispatch->add_option("--top-k", dispatched.top_k, "Experts for each token")->check(CLI::Range(1, 4096));
  dispatch->add_option("--rounds", dispatched.rounds, "Timed runs, whose best counts")->check(CLI::Range(1, 1 << 24));
  CLI::App* overlap = app.add_subcommand("overlap", "Measure how much of a slow exchange the batch split hides");
  CLI::App* recipes = app.add_subcommand("recipes", "Time a training step under each quantization recipe");
  std::string model;
  int rounds = 9;
  recipes->add_option("model", model, "A preset, or a folder with a config.json")->required();
  recipes->add_option("--rounds", rounds, "Timed steps of each")->check(CLI::Range(1, 10000))->capture_default_str();
  for (CLI::App* command : {dispatch, overlap, recipes})
    command->add_flag("--json", json, "Print one JSON object per line");
  bool delay_all = false;
  overlap->add_flag("--delay-all", delay_all, "Delay the weights' collectives too, not just the all-to-alls");
  double latency_ms = 1;
  double megabytes_per_s = 100;
  overlap->add_option("--latency", latency_ms, "Milliseconds for each transfer")
      ->check(CLI::Range(0.0, 1e4))
      ->capture_default_str();
  overlap->add_option("--bandwidth", megabytes_per_s, "Megabytes per second")
      ->check(CLI::Range(0.1, 1e9))
      ->capture_default_str();
  tessera::bench::add_own_commands(app);
  for (CLI::App* command : {kernels, app.get_subcommand("step"), app.get_subcommand("product")})
    command->add_flag_callback("--avx2", tessera::bench::keep_to_avx2, "Leave wider instructions unused");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (*dispatch) report_dispatch(placement, dispatched, json);
  if (*overlap) report_overlap(latency_ms, megabytes_per_s, delay_all, json);
  if (*recipes) report_recipes(model, rounds, json);
  if (!*kernels) return 0;
  if (!json)
    print_cells("kernel", "weights", "inputs", "pass", "scales", "m", "n", "k", "groups", "load", "ms", "GFLOP/s",
                "over f32", "over bf16");
  tessera::bench::benchmark_kernels(wanted, threads, seconds_each, [&](const Measurement& row) {
    json ? print_json(row, threads) : print_table_row(row);
    std::fflush(stdout);
  });
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tessera-bench: %s\n", error.what());
    return dynamic_cast<const tessera::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
