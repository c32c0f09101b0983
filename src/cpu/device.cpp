#include "tessera/runtime/device.hpp"

#include <algorithm>
#include <string>

#include "cpu/kernels.hpp"
#include "runtime/fused_kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, const detail::cpu::Bfloat16Units& units) : context_{threads, units} {}

  std::string_view name() const override { return "cpu"; }
  int threads() const override { return context_.threads; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override { return context_.pool->take(bytes); }

  void copy_in(std::span<const std::byte> from, const detail::View& to) override { std::ranges::copy(from, to.data()); }

  void copy_out(const detail::View& from, std::span<std::byte> to) override {
    std::copy_n(from.data(), to.size(), to.data());
  }

  void execute(const detail::kernels::Kernel& kernel) override {
    const auto run = [this]<class Kernel>(const Kernel& arguments) {
      if constexpr (!detail::only_for_gpus<Kernel>) detail::cpu::run(arguments, context_);
    };
    std::visit(run, kernel);
  }

  detail::cpu::Context context_;
};

}  // namespace

std::unique_ptr<Device> detail::cpu::make_device(int threads, const Bfloat16Units& units) {
  if (threads < 1) throw InputError("a CPU device needs at least one thread, not " + std::to_string(threads));
  return std::make_unique<CpuDevice>(threads, units);
}

std::unique_ptr<Device> make_cpu_device(int threads) {
  return detail::cpu::make_device(threads, detail::cpu::chosen_bfloat16_units());
}

}  // namespace tessera
