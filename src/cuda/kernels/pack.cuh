#pragma once
// Eight consecutive elements in registers. Where they are whole and aligned, they move in accesses of up to 16 bytes.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace tessera::detail::cuda {

inline constexpr int pack_size = 8;

/// Index it only in unrolled loops, or it leaves the registers.
template <class T>
struct Eight {
  T items[pack_size];

  __device__ __forceinline__ T& operator[](int i) { return items[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return items[i]; }
};

using Pack = Eight<float>;
/// Elements of any type as their bit patterns.
using Bits = Eight<std::uint32_t>;

/// `{function(0), ..., function(7)}`.
template <class Function>
__device__ __forceinline__ auto tabulate(const Function& function) {
  Eight<decltype(function(0))> result;
#pragma unroll
  for (int i = 0; i < pack_size; ++i) result[i] = function(i);
  return result;
}

__device__ __forceinline__ Pack splat(float value) {
  return tabulate([=](int) { return value; });
}

/// A tree of the eight items.
template <class Combine>
__device__ __forceinline__ float fold(const Pack& x, const Combine& combine) {
  return combine(combine(combine(x[0], x[1]), combine(x[2], x[3])), combine(combine(x[4], x[5]), combine(x[6], x[7])));
}

/// How many of a pack's elements lie before `end`.
__device__ __forceinline__ int pack_count(std::int64_t first, std::int64_t end) {
  return end - first < pack_size ? static_cast<int>(end - first) : pack_size;
}

template <class Word>
__device__ __forceinline__ bool moves_whole(const Word* first, int count, std::int64_t step) {
  constexpr std::size_t alignment = sizeof(Word) == 1 ? 8 : 16;
  return count == pack_size && step == 1 && reinterpret_cast<std::uintptr_t>(first) % alignment == 0;
}

/// `count` words that are `step` apart, and then zeros.
template <class Word>
__device__ __forceinline__ Bits load_words(const Word* first, int count, std::int64_t step) {
  if (!moves_whole(first, count, step)) {
    return tabulate([=](int i) -> std::uint32_t { return i < count ? first[i * step] : 0; });
  }
  if constexpr (sizeof(Word) == 4) {
    const uint4 low = reinterpret_cast<const uint4*>(first)[0], high = reinterpret_cast<const uint4*>(first)[1];
    return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  } else if constexpr (sizeof(Word) == 2) {
    const uint4 all = *reinterpret_cast<const uint4*>(first);
    return {all.x & 0xFFFF, all.x >> 16, all.y & 0xFFFF, all.y >> 16,
            all.z & 0xFFFF, all.z >> 16, all.w & 0xFFFF, all.w >> 16};
  } else {
    const uint2 all = *reinterpret_cast<const uint2*>(first);
    return tabulate([=](int i) { return (i < 4 ? all.x : all.y) >> (i % 4 * 8) & 0xFF; });
  }
}

/// No item may have more bits than a word.
template <class Word>
__device__ __forceinline__ void store_words(Word* first, int count, std::int64_t step, const Bits& x) {
  if (!moves_whole(first, count, step)) {
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      if (i < count) first[i * step] = static_cast<Word>(x[i]);
    }
  } else if constexpr (sizeof(Word) == 4) {
    reinterpret_cast<uint4*>(first)[0] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<uint4*>(first)[1] = {x[4], x[5], x[6], x[7]};
  } else if constexpr (sizeof(Word) == 2) {
    *reinterpret_cast<uint4*>(first) = {x[0] | x[1] << 16, x[2] | x[3] << 16, x[4] | x[5] << 16, x[6] | x[7] << 16};
  } else {
    *reinterpret_cast<uint2*>(first) = {x[0] | x[1] << 8 | x[2] << 16 | x[3] << 24,
                                        x[4] | x[5] << 8 | x[6] << 16 | x[7] << 24};
  }
}

}  // namespace tessera::detail::cuda
