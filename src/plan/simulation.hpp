#pragma once
// A dry-run rank with a simulated clock, which its kernels and transfers advance.

#include <array>
#include <functional>

#include "plan/network.hpp"
#include "tessera/plan/plan.hpp"

namespace tessera::detail {

class Simulation {
 public:
  /// It is the first rank of a pipeline stage.
  Simulation(const Mesh& mesh, int stage, Hardware hardware);

  Rank& rank() { return rank_; }
  /// Resets the clock, the kernel totals and the traffic.
  void restart();
  double seconds() const { return now_; }
  /// What CUDA and NCCL take for the work so far.
  std::int64_t reserved_bytes() const;
  /// The totals of each kind of kernel, the costliest first.
  std::vector<PlannedKernel> kernels() const;

  /// The collectives so far, with those that were repeated.
  std::vector<Traffic> traffic();

  /// What has been done up to some moment.
  struct Totals {
    std::array<PlannedKernel, std::variant_size_v<kernels::Kernel>> kernels;
    std::vector<Traffic> traffic;
  };
  Totals totals() { return {kernels_, rank_.communicator().traffic()}; }
  /// Counts the kernels and the traffic between two moments so many times more.
  void repeat(const Totals& from, const Totals& to, std::int64_t times);
  void await_network() { now_ = std::max(now_, network_.idle_from()); }
  void let_pass(double seconds) { now_ += seconds; }

  /// While it is set, messages between stages are not waited for. It becomes the time of the longest.
  std::optional<double> longest_stage_message;
  /// The most bytes that have been live since it was last set.
  std::int64_t most_live_bytes = 0;
  /// If set, is called before each allocation with the bytes that will then be live.
  std::function<void(std::int64_t)> on_allocation;

 private:
  class TimedDevice;
  class TimedTransport;

  Hardware hardware_;
  double now_ = 0;
  Network network_;
  double flops_seen_ = 0;
  std::array<PlannedKernel, std::variant_size_v<kernels::Kernel>> kernels_;
  std::vector<Traffic> repeated_traffic_;
  Rank rank_;
};

}  // namespace tessera::detail
