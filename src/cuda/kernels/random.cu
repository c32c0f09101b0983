// The CPU's counter-based random values: the same dropout masks, and normal values that differ only by rounding.

#include "cuda/kernels/loops.cuh"
#include "runtime/dropout_draw.hpp"
#include "runtime/hash.hpp"

namespace tessera::detail::cuda {
namespace {

/// Where a part lies in a larger array. Dimensions are minor first.
struct PartOfWhole {
  std::int64_t extents[max_dimensions], origin[max_dimensions], whole[max_dimensions];
  int dims;

  /// The length of a row of the part.
  std::int64_t width() const { return dims > 0 ? extents[0] : 1; }

  __device__ __forceinline__ std::uint64_t position(std::int64_t index) const {
    std::uint64_t found = 0, stride = 1;
#pragma unroll
    for (int dim = 0; dim < static_cast<int>(max_dimensions); ++dim) {
      if (dim >= dims) break;
      found += (origin[dim] + index % extents[dim]) * stride;
      index /= extents[dim];
      stride *= whole[dim];
    }
    return found;
  }
};

template <class Kernel>
PartOfWhole part_of(const Kernel& kernel) {
  PartOfWhole part{.dims = static_cast<int>(kernel.whole.size())};
  std::reverse_copy(kernel.out.shape.begin(), kernel.out.shape.end(), part.extents);
  std::reverse_copy(kernel.origin.begin(), kernel.origin.end(), part.origin);
  std::reverse_copy(kernel.whole.begin(), kernel.whole.end(), part.whole);
  return part;
}

}  // namespace

void run(const kernels::RandomNormal& kernel, const Context& context) {
  const PartOfWhole part = part_of(kernel);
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
  const PartOfWhole part = part_of(kernel);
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
