#include "kernels_benchmark.hpp"

#include <hwy/targets.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <chrono>
#include <limits>

#include "contests.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::bench {
namespace {

/// Lowers `best` to the shortest time of each contestant. They take turns, so that a disturbance falls on all alike.
void race(const Contest& contest, double budget, std::vector<double>& best) {
  const std::vector<Contestant>& contestants = contest.contestants;
  const auto now = [] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  best.resize(contestants.size(), std::numeric_limits<double>::infinity());
  const double turn_seconds = budget / static_cast<double>(contest.rounds * std::ssize(contestants));
  for (int round = 0; round < contest.rounds; ++round) {
    for (std::size_t index = 0; index < contestants.size(); ++index) {
      const double end_of_turn = now() + turn_seconds;
      do {
        const double start = now();
        contestants[index].run();
        best[index] = std::min(best[index], now() - start);
      } while (now() < end_of_turn);
    }
    omp_pause_resource_all(omp_pause_soft);  // The peers' threads would spin on the cores that tessera's need.
  }
}

Measurement result_of(const Contest& contest, const std::vector<double>& seconds) {
  Measurement row = contest.row;
  row.seconds = seconds[0];
  for (std::size_t i = 1; i < seconds.size(); ++i) {
    if (contest.contestants[i].type == DType::bfloat16) {
      row.bfloat16_peer_seconds = seconds[i];
    } else if (row.peer.empty() || seconds[i] < row.peer_seconds) {
      row.peer = contest.contestants[i].name;
      row.peer_seconds = seconds[i];
    }
  }
  return row;
}

}  // namespace

void keep_to_avx2() {
  if ((hwy::SupportedTargets() & HWY_AVX2) == 0 || dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx2) != dnnl_success)
    throw InputError("--avx2: this processor, or this build of oneDNN, cannot be kept to AVX2");
  hwy::SetSupportedTargetsForTest(HWY_AVX2);  // Highway 1.0 goes on dispatching to targets that it has disabled.
}

void benchmark_kernels(const std::vector<std::string>& wanted, int threads, double seconds_each,
                       const std::function<void(const Measurement&)>& report) {
  std::vector<ContestMaker> makers;
  for (const auto& [kernel, list] :
       {std::pair{"gemm", &gemm_contests}, std::pair{"gmm", &gmm_contests}, std::pair{"tgmm", &tgmm_contests}}) {
    if (std::ranges::count(wanted, kernel) > 0) std::ranges::move(list(), std::back_inserter(makers));
  }
  omp_set_num_threads(threads);  // For the peers.
  Workbench bench(threads);
  // A shared machine can be slow for seconds on end, so each row's time is spread over the whole run.
  constexpr int sweeps = 4;
  std::vector<std::vector<double>> best(makers.size());
  for (int sweep = 1; sweep <= sweeps; ++sweep) {
    for (std::size_t i = 0; i < makers.size(); ++i) {
      const Contest contest = makers[i](bench);
      race(contest, seconds_each / sweeps, best[i]);
      if (sweep == sweeps) report(result_of(contest, best[i]));
    }
  }
}

}  // namespace tessera::bench
