#include "peak.hpp"

#include <algorithm>

#include "cpu/targets.hpp"
#include "tessera/runtime/timeline.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "peak.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tessera::bench::HWY_NAMESPACE {

/// Returns how many operations it has done.
double keep_multiplying() {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr hn::ScalableTag<float> floats;
  constexpr int chains = 12, steps = 2'000'000;  // Enough chains to hide the latency of two units.
  volatile float unknown = 0.5F;
  const auto factor = hn::Set(floats, unknown);
  hn::Vec<hn::ScalableTag<float>> sums[chains];
  for (auto& sum : sums) sum = hn::Set(floats, unknown);
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  for (const auto& sum : sums) unknown = hn::GetLane(hn::SumOfLanes(floats, sum));
  return 2.0 * chains * steps * static_cast<double>(hn::Lanes(floats));
}

}  // namespace tessera::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::bench {

HWY_EXPORT(keep_multiplying);

double measure_peak_flops(int threads) {
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    double operations = 0;
    const double start = Timeline::now();
#pragma omp parallel num_threads(threads) reduction(+ : operations)
    operations += HWY_DYNAMIC_DISPATCH(keep_multiplying)();
    best = std::max(best, operations / (Timeline::now() - start));
  }
  return best;
}

}  // namespace tessera::bench
#endif
