#include "plan/simulation.hpp"

#include <algorithm>
#include <utility>

#include "runtime/kernel_costs.hpp"
#include "runtime/shape_device.hpp"

namespace tessera::detail {

class Simulation::TimedDevice final : public ShapeDevice {
 public:
  explicit TimedDevice(Simulation& owner) : owner_(owner) {}

  DevicePreferences preferences() const override {
    return owner_.hardware_.kind == DeviceKind::cuda ? gpu_preferences : DevicePreferences();
  }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    owner_.most_live_bytes = std::max(owner_.most_live_bytes, usage().live_bytes + bytes);
    if (owner_.on_allocation) owner_.on_allocation(usage().live_bytes + bytes);
    return nullptr;
  }

  void execute(const kernels::Kernel& kernel) override {
    const double flops =
        busiest_flops(kernel, usage().product_flops - std::exchange(owner_.flops_seen_, usage().product_flops));
    const double seconds = estimated_seconds(kernel, flops, owner_.hardware_);
    PlannedKernel& total = owner_.kernels_[kernel.index()];
    if (total.calls++ == 0) total.name = name_of(kernel);
    total.flops += flops;
    total.seconds += seconds;
    owner_.now_ += seconds;
  }

  Simulation& owner_;
};

class Simulation::TimedTransport final : public Transport {
 public:
  explicit TimedTransport(Simulation& owner) : owner_(owner) {}

  std::unique_ptr<Request> start(Exchange exchange, Device& device) override {
    Network& network = owner_.network_;
    if (std::optional<double>& longest = owner_.longest_stage_message; longest && exchange.lane == Lane::stages) {
      const TransferCost cost = cost_of(exchange, Method::pairwise, owner_.hardware_);
      longest = std::max(*longest, cost.latency + std::max(cost.in_node, cost.on_network));
      if (exchange.input) network.start(exchange, owner_.now_);  // It still takes the link from others.
      return nullptr;
    }
    Array room;
    if (on_gpu() && network.method_of(exchange) == Method::ordered_sum) room = room_for_terms(exchange, device);
    return std::make_unique<Pending>(owner_, network.start(exchange, owner_.now_), std::array{exchange.input, room});
  }

  std::span<const int> hosts() const override { return owner_.network_.hosts(); }
  bool needs_equal_parts() const override { return on_gpu() && !hosts().empty(); }
  /// Threads and MPI map rows themselves, while NCCL needs buffers on both sides.
  bool maps_rows() const override { return !on_gpu(); }

 private:
  class Pending final : public Request {
   public:
    Pending(Simulation& owner, std::shared_ptr<const double> end, std::array<Array, 2> held)
        : owner_(owner), end_(std::move(end)), held_(std::move(held)) {}

    void wait() override { owner_.now_ = std::max(owner_.now_, *end_); }

   private:
    Simulation& owner_;
    std::shared_ptr<const double> end_;
    std::array<Array, 2> held_;  // A real transfer holds them too.
  };

  bool on_gpu() const { return owner_.hardware_.kind == DeviceKind::cuda; }

  Simulation& owner_;
};

Simulation::Simulation(const Mesh& mesh, int stage, Hardware hardware)
    : hardware_(std::move(hardware)),
      network_(hardware_, mesh.size()),
      rank_(mesh, mesh.group(0, {Mesh::stage_axis})[stage], std::make_unique<TimedDevice>(*this),
            std::make_unique<TimedTransport>(*this)) {}

void Simulation::restart() {
  now_ = 0;
  network_.restart();
  kernels_ = {};
  repeated_traffic_.clear();
  rank_.communicator().reset_traffic();
}

void Simulation::repeat(const Totals& from, const Totals& to, std::int64_t times) {
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    kernels_[i].calls += times * (to.kernels[i].calls - from.kernels[i].calls);
    kernels_[i].flops += static_cast<double>(times) * (to.kernels[i].flops - from.kernels[i].flops);
    kernels_[i].seconds += static_cast<double>(times) * (to.kernels[i].seconds - from.kernels[i].seconds);
  }
  // Entries keep their places, since new kinds come last.
  repeated_traffic_.resize(std::max(repeated_traffic_.size(), to.traffic.size()));
  for (std::size_t i = 0; i < to.traffic.size(); ++i) {
    const Traffic before = i < from.traffic.size() ? from.traffic[i] : Traffic();
    repeated_traffic_[i].calls += times * (to.traffic[i].calls - before.calls);
    repeated_traffic_[i].bytes += times * (to.traffic[i].bytes - before.bytes);
  }
}

std::vector<Traffic> Simulation::traffic() {
  std::vector<Traffic> all = rank_.communicator().traffic();
  for (std::size_t i = 0; i < std::min(all.size(), repeated_traffic_.size()); ++i) {
    all[i].calls += repeated_traffic_[i].calls;
    all[i].bytes += repeated_traffic_[i].bytes;
  }
  return all;
}

std::int64_t Simulation::reserved_bytes() const {
  return hardware_.kind == DeviceKind::cuda ? hardware_.reserved_bytes + network_.reserved_bytes() : 0;
}

std::vector<PlannedKernel> Simulation::kernels() const {
  std::vector<PlannedKernel> used(kernels_.begin(), kernels_.end());
  std::erase_if(used, [](const PlannedKernel& kernel) { return kernel.calls == 0; });
  std::ranges::stable_sort(used, std::greater(), &PlannedKernel::seconds);
  return used;
}

}  // namespace tessera::detail
