#include "avoiding.hpp"
#include "idle_device.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"

namespace tessera::test {

DeviceKind device_kind() { return DeviceKind::cuda; }

std::shared_ptr<Device> make_device(int /*threads*/) { return idle_device(); }

void for_each_target(const std::function<void()>& body) { body(); }

void for_each_multiplier(const std::function<void()>& body) {
  for (const char* avoided : {"", "cutlass,cudnn"}) {
    INFO("avoiding '" << avoided << "'");
    const Avoiding avoiding(avoided);
    body();
  }
}

/// Tensor cores truncate as they add. The fp8 units add 32 terms at a time and keep 13 bits below the largest; the
/// others keep 23, in up to 520 steps in these tests. These bounds come from the formats, and not from a run.
double summation_error(DType a, DType b) {
  const auto is_fp8 = [](DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; };
  if (is_fp8(a) && is_fp8(b)) return 32 * 0x1p-13;
  return a == DType::float32 || b == DType::float32 ? 4e-6 : 520 * 0x1p-23;
}

}  // namespace tessera::test
