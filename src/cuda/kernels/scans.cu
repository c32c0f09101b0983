// Kernels that walk along the middle one of three dimensions. A team takes each line.

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

/// The sums of a value over a team, and over the members before this one.
struct TeamSums {
  double total, before;
};

/// For a team of at most a warp. Every member must call it.
__device__ __forceinline__ TeamSums sums_across(const Team& team, double value) {
  const unsigned mask = 0xFFFFFFFFU >> (warp_size - team.size) << (threadIdx.x % warp_size & ~(team.size - 1));
  TeamSums sums{value, 0};
  for (int distance = 1; distance < team.size; distance *= 2) {
    const double other_half = __shfl_xor_sync(mask, sums.total, distance);
    if ((team.member & distance) != 0) sums.before += other_half;
    sums.total += other_half;
  }
  return sums;
}

/// A double holds every int32 exactly.
__device__ __forceinline__ Eight<double> as_doubles(const Bits& bits, DType dtype) {
  if (dtype == DType::int32)
    return each(bits, [](std::uint32_t word) -> double { return static_cast<std::int32_t>(word); });
  return each(decode_real(bits, dtype), [](float value) -> double { return value; });
}

__device__ __forceinline__ std::int32_t wrapped(double whole) {
  return static_cast<std::int32_t>(static_cast<std::int64_t>(whole));
}

__device__ __forceinline__ Bits from_doubles(const Eight<double>& values, DType dtype) {
  if (dtype == DType::int32) return each(values, [](double sum) { return static_cast<std::uint32_t>(wrapped(sum)); });
  return encode_real(each(values, [](double sum) { return static_cast<float>(sum); }), dtype);
}

}  // namespace

void run(const kernels::CumulativeSum& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  const std::int64_t length = kernel.x.shape[1], inner = kernel.x.shape[2];
  const std::int64_t first_row = kernel.reverse ? length - 1 : 0, step = kernel.reverse ? -inner : inner;
  const Elements x = kernel.x, out = kernel.out;
  // Along columns, neighbouring threads read neighbouring elements if each has a line to itself.
  const std::int64_t at_once = inner == 1 ? std::min(length, std::int64_t{warp_size} * pack_size) : 1;
  for_each_team(context, kernel.x.shape[0] * inner, at_once, [=] __device__(std::int64_t line, const Team& team) {
    const std::int64_t start = (line / inner * length + first_row) * inner + line % inner;
    double carried = 0;
    for (std::int64_t done = 0; done < length; done += std::int64_t{team.size} * pack_size) {
      const std::int64_t own = done + std::int64_t{team.member} * pack_size;
      const int count = own < length ? pack_count(own, length) : 0;
      const std::int64_t at = count > 0 ? start + own * step : start;
      const Eight<double> terms = as_doubles(x.load(at, count, step), x.dtype);
      double running = 0;
      const Eight<double> sums = each(terms, [&](double term) { return running += term; });
      const TeamSums across = sums_across(team, running);
      const double before = carried + across.before;
      out.store(at, count, from_doubles(each(sums, [&](double sum) { return before + sum; }), out.dtype), step);
      carried += across.total;
      if (x.dtype == DType::int32) carried = wrapped(carried);
    }
  });
}

void run(const kernels::FindFirst& kernel, const Context& context) {
  const std::int64_t length = kernel.x.shape[1], inner = kernel.x.shape[2];
  const Elements x = kernel.x;
  const Reals wanted = kernel.wanted;
  auto* out = kernel.out.data<std::int32_t>();
  const std::int32_t first = kernel.first;
  for_each_team(context, kernel.out.size(), inner == 1 ? length : 1,
                [=] __device__(std::int64_t line, const Team& team) {
                  const std::int64_t start = line / inner * length * inner + line % inner;
                  const float target = wanted.at(line);
                  std::int32_t lowest = kernels::FindFirst::not_found;
                  team.for_each_pack(length, [&](std::int64_t row, int count) {
                    const Pack values = decode_real(x.load(start + row * inner, count, inner), x.dtype);
#pragma unroll
                    for (int i = 0; i < pack_size; ++i) {
                      const bool match = values[i] == target || (is_nan(values[i]) && is_nan(target));
                      if (i < count && match) lowest = Smaller()(lowest, static_cast<std::int32_t>(first + row + i));
                    }
                  });
                  lowest = team.reduce(lowest, Smaller());
                  if (team.member == 0) out[line] = lowest;
                });
}

}  // namespace tessera::detail::cuda
