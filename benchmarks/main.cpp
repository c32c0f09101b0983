#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "kernels_benchmark.hpp"
#include "tessera/runtime/device.hpp"

namespace {

using tessera::bench::Measurement;

void print_json(const Measurement& row, int threads) {
  fmt::print(R"({{"kernel": "{}", "weights": "{}", "pass": "{}", "scales": "{}", "m": {}, "n": {}, "k": {}, )"
             R"("groups": {}, "load": "{}", "threads": {}, "seconds": {:.6g}, "peer": "{}", "peer_seconds": {:.6g}}})"
             "\n",
             row.kernel, row.weights, row.pass, row.scales, row.m, row.n, row.k, row.groups, row.load, threads,
             row.seconds, row.peer, row.peer_seconds);
}

template <class... Cells>
void print_cells(const Cells&... cells) {
  fmt::print("{:<7}{:<9}{:<16}{:<8}{:>5}{:>6}{:>6}{:>7}{:>8}{:>10}{:>9}{:>10}  {}\n", cells...);
}

void print_table_row(const Measurement& row) {
  const double gigaflops = 2e-9 * static_cast<double>(row.m * row.n * row.k * row.groups) / row.seconds;
  print_cells(row.kernel, row.weights, row.pass, row.scales, row.m, row.n, row.k, row.groups, row.load,
              fmt::format("{:.3f}", row.seconds * 1e3), fmt::format("{:.1f}", gigaflops),
              fmt::format("{:.2f}x", row.peer_seconds / row.seconds), row.peer);
}

int run(int argc, char** argv) {
  CLI::App app("Measures tessera on this machine.", "tessera-bench");
  app.require_subcommand(1);
  bool json = false;
  int threads = tessera::available_threads();
  double seconds_each = 0.8;
  const std::vector<std::string> all_kernels{"gemm", "gmm", "tgmm"};
  std::vector<std::string> wanted = all_kernels;
  CLI::App* kernels = app.add_subcommand("kernels", "Time fp8 and bfloat16 products against oneDNN in float32");
  kernels->add_flag("--json", json, "Print one JSON object per line");
  kernels->add_option("--kernel", wanted, "Time only these kernels")->check(CLI::IsMember(all_kernels));
  kernels->add_option("--threads", threads, "Threads for each side")->check(CLI::Range(1, 4096))->capture_default_str();
  kernels->add_option("--seconds", seconds_each, "Time to spend on each row")
      ->check(CLI::Range(0.0, 3600.0))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  if (!json)
    print_cells("kernel", "weights", "pass", "scales", "m", "n", "k", "groups", "load", "ms", "GFLOP/s", "speed-up",
                "over");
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
    return 1;
  }
}
