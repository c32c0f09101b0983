// The CPU's counter-based random values: the same dropout masks, and normal values that differ only by rounding.

#include "cuda/kernels/loops.cuh"
#include "cuda/kernels/positions.cuh"
#include "runtime/dropout_draw.hpp"
#include "runtime/hash.hpp"

namespace tessera::detail::cuda {

void run(const kernels::RandomNormal& kernel, const Context& context) {
  const PartOfWhole part = PartOfWhole::of({kernel.origin, kernel.out.shape}, kernel.whole);
  const std::int64_t width = part.width();
  if (width == 0) return;
  const Reals out = kernel.out;
  const std::uint64_t stream = hash_step(kernel.seed, 0);
  const float deviation = kernel.deviation;
  for_each_row_pack(context, kernel.out.size() / width, width,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const std::uint64_t position = part.position(row * width + column);
                      out.store(row * width + column, count, tabulate([&](int i) {
                                  const std::uint64_t bits = hash_step(stream, position + i);
                                  return sqrtf(-2 * logf(positive_fraction(bits >> 32))) *
                                         cospif(positive_fraction(bits)) * deviation;
                                }));
                    });
}

void run(const kernels::Dropout& kernel, const Context& context) {
  const PartOfWhole part = PartOfWhole::of({kernel.origin, kernel.out.shape}, kernel.whole);
  const std::int64_t width = part.width();
  if (width == 0) return;
  const Reals x = kernel.x, out = kernel.out;
  const DropoutDraw draw = DropoutDraw::of(kernel);
  for_each_row_pack(context, kernel.out.size() / width, width,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const std::int64_t first = row * width + column;
                      const std::uint64_t position = part.position(first);
                      const Pack values = x.load(first, count);
                      out.store(first, count, tabulate([&](int i) { return values[i] * draw.factor(position + i); }));
                    });
}

}  // namespace tessera::detail::cuda
