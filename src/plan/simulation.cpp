#include "plan/simulation.hpp"

#include <algorithm>
#include <utility>

#include "comm/traffic.hpp"
#include "plan/costs.hpp"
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

  std::unique_ptr<Request> start(Exchange exchange, Device& /*device*/) override {
    const std::int64_t sent = total_bytes(owner_.rank_.communicator().traffic());
    const double seconds =
        estimated_seconds(exchange, sent - std::exchange(owner_.bytes_seen_, sent), owner_.hardware_);
    owner_.links_free_at_ = std::max(owner_.links_free_at_, owner_.now_) + seconds;
    return std::make_unique<Pending>(owner_, std::move(exchange.input));
  }

  /// Threads and MPI map rows themselves, while NCCL needs buffers on both sides.
  bool maps_rows() const override { return owner_.hardware_.kind == DeviceKind::cpu; }

 private:
  class Pending final : public Request {
   public:
    Pending(Simulation& owner, Array input) : owner_(owner), end_(owner.links_free_at_), input_(std::move(input)) {}

    void wait() override { owner_.now_ = std::max(owner_.now_, end_); }

   private:
    Simulation& owner_;
    double end_;
    Array input_;  // A real transfer holds it too.
  };

  Simulation& owner_;
};

Simulation::Simulation(const Mesh& mesh, Hardware hardware)
    : hardware_(std::move(hardware)),
      rank_(mesh, 0, std::make_unique<TimedDevice>(*this), std::make_unique<TimedTransport>(*this)) {}

void Simulation::restart() {
  now_ = links_free_at_ = 0;
  kernels_ = {};
  bytes_seen_ = 0;
  rank_.communicator().reset_traffic();
}

std::vector<PlannedKernel> Simulation::kernels() const {
  std::vector<PlannedKernel> used(kernels_.begin(), kernels_.end());
  std::erase_if(used, [](const PlannedKernel& kernel) { return kernel.calls == 0; });
  std::ranges::stable_sort(used, std::greater(), &PlannedKernel::seconds);
  return used;
}

}  // namespace tessera::detail
