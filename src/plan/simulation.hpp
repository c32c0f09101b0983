#pragma once
// A rank without values or peers, on a clock that its kernels and transfers move.

#include <array>
#include <functional>

#include "tessera/plan/plan.hpp"

namespace tessera::detail {

class Simulation {
 public:
  Simulation(const Mesh& mesh, Hardware hardware);

  Rank& rank() { return rank_; }
  /// Sets the clock, the kernels and the traffic back to nothing.
  void restart();
  double seconds() const { return now_; }
  /// The costliest first.
  std::vector<PlannedKernel> kernels() const;

  /// If set, it is told before each allocation how many bytes will then be live.
  std::function<void(std::int64_t)> on_allocation;

 private:
  class TimedDevice;
  class TimedTransport;

  Hardware hardware_;
  double now_ = 0;
  double links_free_at_ = 0;  // Transfers take turns, as on a GPU's one stream for them.
  double flops_seen_ = 0;
  std::int64_t bytes_seen_ = 0;
  std::array<PlannedKernel, std::variant_size_v<kernels::Kernel>> kernels_;
  Rank rank_;
};

}  // namespace tessera::detail
