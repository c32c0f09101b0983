#pragma once

#include <array>
#include <memory>
#include <optional>

#include "cuda/context.hpp"
#include "cuda/filled_buffer.hpp"
#include "cuda/gpu.hpp"
#include "cuda/staging.hpp"
#include "runtime/shape_device.hpp"

namespace tessera::detail::cuda {

class CudaDevice final : public Device {
 public:
  /// The GPU must be selected.
  CudaDevice(int ordinal, std::optional<cudaStream_t> lent, bool unordered_sums);
  ~CudaDevice() override;

  std::string_view name() const override { return "cuda"; }
  std::optional<CudaStream> cuda_stream() const override { return gpu_->compute(); }
  DevicePreferences preferences() const override { return gpu_preferences; }
  void synchronize() override;
  std::vector<Fallback> fallbacks() const override { return routes_.fallbacks(); }

  Gpu& gpu() { return *gpu_; }
  const Context& context() const { return context_; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override;
  void copy_in(std::span<const std::byte> from, const View& to) override;
  void copy_out(const View& from, std::span<std::byte> to) override;
  void copy_all_out(std::span<const HostCopy> copies) override;
  void execute(const kernels::Kernel& kernel) override;

  void keep_queue_short();
  void throw_fault();

  std::shared_ptr<Gpu> gpu_;
  Staging staging_;
  Pinned fault_;
  std::shared_ptr<std::byte> workspace_, tallies_;
  std::unique_ptr<LtProducts> products_;
  std::unique_ptr<FusedAttention> fused_attention_;
  FilledBuffer zeros_, ones_;
  Routes routes_;
  Context context_;
  std::array<Event, 8> milestones_;
  std::size_t kernels_started_ = 0;
};

}  // namespace tessera::detail::cuda
