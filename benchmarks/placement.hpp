#pragma once

#include <string>
#include <vector>

#include "median.hpp"
#include "tessera/runtime/launch.hpp"

namespace tessera::bench {

/// Where a benchmark runs. Under a launcher such as mpirun, the ranks are its processes.
struct Placement {
  std::string mesh;
  std::string device = "cpu";
  int threads = 0;  ///< Of this process; 0 means all cores.

  DeviceKind kind() const { return device == "cuda" ? DeviceKind::cuda : DeviceKind::cpu; }
  void run(const std::function<void(Rank&)>& program) const {
    launch(Mesh::parse(mesh), {.threads = threads, .device = kind()}, program);
  }
};

/// The time from when all ranks start `work` until all have finished it.
template <class Work>
double seconds_together(Rank& rank, const Work& work) {
  const auto meet = [&rank] {
    rank.device().synchronize();
    rank.barrier();
  };
  meet();
  const double start = Timeline::now();
  work();
  meet();
  return Timeline::now() - start;
}

/// Over so many rounds, after one that is not timed.
template <class Work>
double median_seconds(Rank& rank, int rounds, const Work& work) {
  work();
  std::vector<double> seconds(rounds);
  for (double& each : seconds) each = seconds_together(rank, work);
  return median(seconds);
}

}  // namespace tessera::bench
