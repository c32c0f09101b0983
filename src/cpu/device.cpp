#include "tessera/runtime/device.hpp"

#include <omp.h>

#include <algorithm>
#include <string>

#include "cpu/kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

/// Sets the calling thread's OpenMP team size for a scope, and leaves the host program's own setting as it was.
class TeamSize {
 public:
  explicit TeamSize(int threads) : before_(omp_get_max_threads()) { omp_set_num_threads(threads); }
  TeamSize(const TeamSize&) = delete;
  TeamSize& operator=(const TeamSize&) = delete;
  ~TeamSize() { omp_set_num_threads(before_); }

 private:
  int before_;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : context_{threads, std::make_shared<detail::cpu::MemoryPool>()} {}

  std::string_view name() const override { return "cpu"; }
  int threads() const override { return context_.threads; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override { return context_.pool->take(bytes); }

  void copy_in(std::span<const std::byte> from, const detail::View& to) override { std::ranges::copy(from, to.data()); }

  void copy_out(const detail::View& from, std::span<std::byte> to) override {
    std::copy_n(from.data(), to.size(), to.data());
  }

  void execute(const detail::kernels::Kernel& kernel) override {
    const TeamSize team(context_.threads);
    std::visit([this](const auto& arguments) { detail::cpu::run(arguments, context_); }, kernel);
  }

  detail::cpu::Context context_;
};

}  // namespace

int available_threads() { return omp_get_max_threads(); }

std::unique_ptr<Device> make_cpu_device(int threads) {
  if (threads < 1) throw InputError("a CPU device needs at least one thread, not " + std::to_string(threads));
  return std::make_unique<CpuDevice>(threads);
}

}  // namespace tessera
