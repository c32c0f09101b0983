#pragma once
// A dry-run rank with a simulated clock, which its kernels and transfers advance.

#include <array>
#include <functional>

#include "plan/network.hpp"
#include "tessera/plan/plan.hpp"

namespace tessera::detail {

class Simulation {
 public:
  Simulation(const Mesh& mesh, Hardware hardware);

  Rank& rank() { return rank_; }
  /// Resets the clock, the kernel totals and the traffic.
  void restart();
  double seconds() const { return now_; }
  /// What CUDA and NCCL take for the work so far.
  std::int64_t reserved_bytes() const;
  /// The totals of each kind of kernel, the costliest first.
  std::vector<PlannedKernel> kernels() const;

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
  Rank rank_;
};

}  // namespace tessera::detail
