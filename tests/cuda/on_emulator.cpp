#include "avoiding.hpp"
#include "emulator/emulator.hpp"
#include "idle_device.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"

namespace tessera::test {

DeviceKind device_kind() { return DeviceKind::cuda; }

std::shared_ptr<Device> make_device(int threads) {
  emulator::run_backwards(threads % 2 == 1 && threads > 1);
  return idle_device(2 * emulator::settings().capability + (emulator::settings().backwards ? 1 : 0));
}

void for_each_target(const std::function<void()>& body) { body(); }

void for_each_multiplier(const std::function<void()>& body) {
  for (const auto& [capability, avoided] : {std::pair{90, ""}, {90, "cutlass,cudnn"}, {80, ""}, {100, ""}}) {
    INFO("compute capability " << capability << ", avoiding '" << avoided << "'");
    const emulator::With generation({.capability = capability});
    const Avoiding avoiding(avoided);
    body();
  }
}

double summation_error(DType /*a*/, DType /*b*/) { return 4e-6; }

}  // namespace tessera::test
