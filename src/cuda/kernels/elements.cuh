#pragma once
// Arrays as kernels see them. The element type is a value: every thread takes the same branch, and memory is what
// these kernels wait for, so one kernel serves all types.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "cuda/kernels/pack.cuh"
#include "cuda/scaled.hpp"

namespace tessera::detail::cuda {

__device__ __forceinline__ std::uint32_t bfloat16_bits(float value) {
  return __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
}

/// Eight bfloat16 as they lie in memory.
__device__ __forceinline__ Pack widened(const uint4& all) {
  return tabulate([&](int i) {
    const std::uint32_t pair = i < 2 ? all.x : i < 4 ? all.y : i < 6 ? all.z : all.w;
    return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
  });
}

/// float32 elements.
struct Floats {
  float* data = nullptr;

  Floats() = default;
  Floats(const View& view) : data(view.data<float>()) {}

  __device__ __forceinline__ float& operator[](std::int64_t i) const { return data[i]; }
  __device__ __forceinline__ Pack load(std::int64_t first, int count, std::int64_t step = 1) const {
    const Bits bits = load_words(reinterpret_cast<const std::uint32_t*>(data) + first, count, step);
    return tabulate([&](int i) { return __uint_as_float(bits[i]); });
  }
  __device__ __forceinline__ void store(std::int64_t first, int count, const Pack& x) const {
    store_words(reinterpret_cast<std::uint32_t*>(data) + first, count, 1,
                tabulate([&](int i) { return __float_as_uint(x[i]); }));
  }
};

/// float32 or bfloat16 elements.
struct Reals {
  Floats wide;
  bool narrow = false;

  Reals() = default;
  Reals(const View& view) : wide(view), narrow(view.dtype == DType::bfloat16) {}

  __device__ __forceinline__ std::uint16_t* halves() const { return reinterpret_cast<std::uint16_t*>(wide.data); }

  __device__ __forceinline__ float at(std::int64_t i) const {
    return narrow ? __uint_as_float(std::uint32_t{halves()[i]} << 16) : wide[i];
  }
  __device__ __forceinline__ void set(std::int64_t i, float value) const {
    if (narrow) {
      halves()[i] = static_cast<std::uint16_t>(bfloat16_bits(value));
    } else {
      wide[i] = value;
    }
  }
  __device__ __forceinline__ Pack load(std::int64_t first, int count) const {
    if (!narrow) return wide.load(first, count);
    const Bits bits = load_words(halves() + first, count, 1);
    return tabulate([&](int i) { return __uint_as_float(bits[i] << 16); });
  }
  /// What storing `x` would keep of it.
  __device__ __forceinline__ Pack rounded(const Pack& x) const {
    return narrow ? tabulate([&](int i) { return __uint_as_float(bfloat16_bits(x[i]) << 16); }) : x;
  }
  __device__ __forceinline__ void store(std::int64_t first, int count, const Pack& x) const {
    if (!narrow) return wide.store(first, count, x);
    store_words(halves() + first, count, 1, tabulate([&](int i) { return bfloat16_bits(x[i]); }));
  }
};

/// Elements of any type, with any step between them.
struct Elements {
  std::byte* data = nullptr;
  DType dtype = DType::float32;

  Elements() = default;
  Elements(const View& view) : data(view.data()), dtype(view.dtype) {}

  __device__ __forceinline__ Bits load(std::int64_t first, int count, std::int64_t step = 1) const {
    if (size_of(dtype) == 4) return load_words(reinterpret_cast<const std::uint32_t*>(data) + first, count, step);
    if (size_of(dtype) == 2) return load_words(reinterpret_cast<const std::uint16_t*>(data) + first, count, step);
    return load_words(reinterpret_cast<const std::uint8_t*>(data) + first, count, step);
  }
  __device__ __forceinline__ void store(std::int64_t first, int count, const Bits& x, std::int64_t step = 1) const {
    if (size_of(dtype) == 4) return store_words(reinterpret_cast<std::uint32_t*>(data) + first, count, step, x);
    if (size_of(dtype) == 2) return store_words(reinterpret_cast<std::uint16_t*>(data) + first, count, step, x);
    store_words(reinterpret_cast<std::uint8_t*>(data) + first, count, step, x);
  }
};

/// `function` of each item. The switches below stay outside the unrolled loop this way.
template <class T, class Function>
__device__ __forceinline__ auto each(const Eight<T>& x, const Function& function) {
  return tabulate([&](int i) { return function(x[i]); });
}

__device__ __forceinline__ float fp8_value(std::uint32_t code, __nv_fp8_interpretation_t format) {
  return __half2float(__nv_cvt_fp8_to_halfraw(static_cast<__nv_fp8_storage_t>(code), format));
}

__device__ __forceinline__ Pack decode_real(const Bits& bits, DType dtype) {
  const int shift = dtype == DType::bfloat16 ? 16 : 0;
  return each(bits, [=](std::uint32_t code) { return __uint_as_float(code << shift); });
}

__device__ __forceinline__ Bits encode_real(const Pack& x, DType dtype) {
  if (dtype == DType::bfloat16) return each(x, [](float value) { return bfloat16_bits(value); });
  return each(x, [](float value) { return __float_as_uint(value); });
}

__device__ __forceinline__ Pack decode(const Bits& bits, DType dtype) {
  using Code = std::uint32_t;
  switch (dtype) {
    case DType::e4m3: return each(bits, [](Code code) { return fp8_value(code, __NV_E4M3); });
    case DType::e5m2: return each(bits, [](Code code) { return fp8_value(code, __NV_E5M2); });
    case DType::int8: return each(bits, [](Code code) { return static_cast<float>(static_cast<std::int8_t>(code)); });
    case DType::int32: return each(bits, [](Code code) { return static_cast<float>(static_cast<std::int32_t>(code)); });
    case DType::float16:
      return each(bits, [](Code code) { return __half2float(__half_raw{static_cast<std::uint16_t>(code)}); });
    default: return decode_real(bits, dtype);
  }
}

/// The hardware only saturates. What would round to beyond the largest code is set apart afterwards.
__device__ __forceinline__ std::uint32_t fp8_code(float value, __nv_fp8_interpretation_t format, bool saturate) {
  const std::uint32_t code = __nv_cvt_float_to_fp8(value, __NV_SATFINITE, format);
  const bool overflows = format == __NV_E4M3 ? fabsf(value) > 464 : fabsf(value) >= 61440;
  return overflows && !saturate ? code + 1 : code;
}

__device__ __forceinline__ Bits saturated_fp8(const Pack& x, DType dtype) {
  if (dtype == DType::e4m3) return each(x, [](float value) { return fp8_code(value, __NV_E4M3, true); });
  return each(x, [](float value) { return fp8_code(value, __NV_E5M2, true); });
}

__device__ __forceinline__ std::int32_t truncated(float value, std::int32_t most) {
  if (value != value) return 0;
  if (value >= static_cast<float>(most)) return most;
  return value <= static_cast<float>(-most - 1) ? -most - 1 : static_cast<std::int32_t>(value);
}

/// As `kernels::Copy` narrows.
__device__ __forceinline__ Bits encode(const Pack& x, DType dtype) {
  using Code = std::uint32_t;
  switch (dtype) {
    case DType::e4m3: return each(x, [](float value) { return fp8_code(value, __NV_E4M3, false); });
    case DType::e5m2: return each(x, [](float value) { return fp8_code(value, __NV_E5M2, false); });
    case DType::int8: return each(x, [](float value) { return static_cast<Code>(truncated(value, 127)) & 0xFF; });
    case DType::int32: return each(x, [](float value) { return static_cast<Code>(truncated(value, 0x7FFFFFFF)); });
    case DType::float16: return each(x, [](float value) -> Code { return __half_raw(__float2half_rn(value)).x; });
    default: return encode_real(x, dtype);
  }
}

/// The scales of a pack in one row.
__device__ __forceinline__ Pack scales_at(const ScaleGrid& grid, std::int64_t matrix, std::int64_t row,
                                          std::int64_t column, int count, float absent = 1) {
  if (grid.data == nullptr) return splat(absent);
  const float* line = grid.of_row(matrix, row);
  const std::int64_t first = grid.columns.index(column), stride = grid.columns.stride;
  if (first == grid.columns.index(column + count - 1)) return splat(line[first * stride]);
  if (grid.columns.block == 1) {
    return decode_real(load_words(reinterpret_cast<const std::uint32_t*>(line + first * stride), count, stride),
                       DType::float32);
  }
  std::int64_t index = first, left = (first + 1) * grid.columns.block - grid.columns.origin - column;
  return tabulate([&](int i) {
    if (left-- == 0) {
      ++index;
      left = grid.columns.block - 1;
    }
    return i < count ? line[index * stride] : absent;
  });
}

/// A stack of matrices with any strides.
struct Matrices {
  Elements elements;
  std::int64_t matrix_stride = 0, row_stride = 0, column_stride = 0;

  Matrices(const View& view)
      : elements(view), matrix_stride(view.strides[0]), row_stride(view.strides[1]), column_stride(view.strides[2]) {}

  __device__ __forceinline__ std::int64_t offset(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return matrix * matrix_stride + row * row_stride + column * column_stride;
  }
  __device__ __forceinline__ Bits load(std::int64_t matrix, std::int64_t row, std::int64_t column, int count) const {
    return elements.load(offset(matrix, row, column), count, column_stride);
  }
  __device__ __forceinline__ void store(std::int64_t matrix, std::int64_t row, std::int64_t column, int count,
                                        const Bits& x) const {
    elements.store(offset(matrix, row, column), count, x, column_stride);
  }
};

}  // namespace tessera::detail::cuda
