#pragma once

#include <string_view>

#include "tessera/runtime/device.hpp"

namespace tessera::detail {

/// The CUDA device's preferences, which the planner uses for a GPU too.
inline constexpr DevicePreferences gpu_preferences{
    .logits_at_once = std::int64_t{1} << 28, .tensor_cores = true, .gpu_fusions = true};

/// The kernel's name, such as "Gemm".
std::string_view name_of(const kernels::Kernel& kernel);

/// Computes nothing and allocates nothing.
class ShapeDevice : public Device {
 public:
  std::string_view name() const override { return "shape"; }
  bool holds_values() const override { return false; }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t /*bytes*/) override { return nullptr; }
  void copy_in(std::span<const std::byte> /*from*/, const View& /*to*/) override {}
  void copy_out(const View& from, std::span<std::byte> to) override;
  void execute(const kernels::Kernel& /*kernel*/) override {}
};

}  // namespace tessera::detail
