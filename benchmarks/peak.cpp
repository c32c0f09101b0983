#include "peak.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/bfloat16/units.hpp"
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

namespace {

namespace cpu = detail::cpu;

/// The same for the library's own inner loop.
double keep_multiplying_pairs(const cpu::PairKernels& kernels) {
  constexpr std::int64_t pairs = 128, rounds = 200;
  alignas(64) std::array<cpu::Bfloat16Pair, pairs * cpu::panel_columns> zeros{};
  alignas(64) std::array<float, cpu::strip_rows * cpu::panel_columns> out;
  const std::vector runs(40, cpu::PairRun{0, pairs});
  const cpu::PairProduct product{cpu::strip_rows,
                                 cpu::panel_columns,
                                 {zeros.data(), pairs + cpu::pairs_per_vector},
                                 {zeros.data(), cpu::panel_columns},
                                 runs,
                                 nullptr,
                                 0,
                                 reinterpret_cast<std::byte*>(out.data()),
                                 cpu::panel_columns * sizeof(float)};
  for (std::int64_t round = 0; round < rounds; ++round) kernels.multiply(product, nullptr);
  return static_cast<double>(4 * pairs * rounds * std::ssize(runs) * std::ssize(out));
}

}  // namespace

bool has_bfloat16_units() { return cpu::chosen_bfloat16_units().kernels != nullptr; }

std::optional<double> measure_peak_flops(int threads, bool narrow) {
  const cpu::Bfloat16Units units = narrow ? cpu::chosen_bfloat16_units() : cpu::Bfloat16Units();
  if (units.library) return std::nullopt;
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    double operations = 0;
    const double start = Timeline::now();
#pragma omp parallel num_threads(threads) reduction(+ : operations)
    operations +=
        units.kernels != nullptr ? keep_multiplying_pairs(*units.kernels) : HWY_DYNAMIC_DISPATCH(keep_multiplying)();
    best = std::max(best, operations / (Timeline::now() - start));
  }
  return best;
}

}  // namespace tessera::bench
#endif
