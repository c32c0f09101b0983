#include "cpu/targets.hpp"

#include <hwy/targets.h>

#include "cpu/context.hpp"
#include "support/bfloat16_units.hpp"
#include "support/catch.hpp"
#include "support/devices.hpp"

namespace tessera::test {

DeviceKind device_kind() { return DeviceKind::cpu; }

std::shared_ptr<Device> make_device(int threads) { return detail::cpu::make_device(threads, units_under_test()); }

void for_each_target(const std::function<void()>& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } restore;
  const auto targets = hwy::SupportedAndGeneratedTargets();
  REQUIRE_FALSE(targets.empty());
  for (const auto target : targets) {
    INFO("target " << hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

void for_each_multiplier(const std::function<void()>& body) {
  for_each_target(body);
  for_each_dot_product(body);
  with_gemm_library(body);
}

double summation_error(DType /*a*/, DType /*b*/) { return 4e-6; }

}  // namespace tessera::test
