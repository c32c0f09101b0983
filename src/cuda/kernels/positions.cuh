#pragma once
// Where the elements of a part lie in a larger array, which is what counter-based random values depend on.

#include <algorithm>

#include "cuda/kernels/pack.cuh"
#include "tessera/runtime/dims.hpp"

namespace tessera::detail::cuda {

/// Dimensions are minor first.
struct PartOfWhole {
  std::int64_t extents[max_dimensions], origin[max_dimensions], whole[max_dimensions];
  int dims;

  static PartOfWhole of(const Box& box, const Dims& larger) {
    PartOfWhole part{.dims = static_cast<int>(larger.size())};
    std::reverse_copy(box.extents.begin(), box.extents.end(), part.extents);
    std::reverse_copy(box.origin.begin(), box.origin.end(), part.origin);
    std::reverse_copy(larger.begin(), larger.end(), part.whole);
    return part;
  }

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

  /// The positions of a pack that may reach into the next rows.
  __device__ __forceinline__ Eight<std::uint64_t> positions(std::int64_t first) const {
    const std::uint64_t start = position(first);
    if (dims > 0 && first % extents[0] + pack_size <= extents[0]) return tabulate([=](int i) { return start + i; });
    Eight<std::uint64_t> each{};
    for (int i = 0; i < pack_size; ++i) each[i] = position(first + i);
    return each;
  }
};

}  // namespace tessera::detail::cuda
