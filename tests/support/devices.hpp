#pragma once
// The device that a conformance suite runs on. Each suite is linked once with each definition of these: on_cpu.cpp,
// and in tests/cuda on_emulator.cpp and on_gpu.cpp.

#include <functional>
#include <memory>

#include "tessera/runtime/launch.hpp"

namespace tessera::test {

DeviceKind device_kind();

/// A device that nothing else is using. A GPU's may have been used before, since making one takes long.
/// No result may depend on `threads`, which an emulated GPU takes as the order of its own.
std::shared_ptr<Device> make_device(int threads);

/// Runs `body` under each form of the device's own kernels: on a CPU, each instruction set that it has, in float32
/// arithmetic.
void for_each_target(const std::function<void()>& body);

/// The same for each way that it has of multiplying. A CPU imitates the bfloat16 units that it lacks.
void for_each_multiplier(const std::function<void()>& body);

/// How far a product's sums may be off, as a share of the sum of their terms' magnitudes.
double summation_error(DType a, DType b);

/// Whether there is a device for each rank.
inline bool has_room_for(const Mesh& mesh) {
  return device_kind() == DeviceKind::cpu || mesh.size() <= cuda_device_count();
}

inline LaunchOptions on_device(LaunchOptions options) {
  options.device = device_kind();
  return options;
}

/// Runs a kernel, and waits for what the device finds wrong with it.
inline void run_now(Device& device, const detail::kernels::Kernel& kernel) {
  device.run(kernel);
  device.synchronize();
}

}  // namespace tessera::test
