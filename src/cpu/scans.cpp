// Kernels that walk along the middle one of three dimensions.

#include <algorithm>
#include <array>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"

namespace tessera::detail::cpu {
namespace {

/// Up to a chunk of neighbouring columns, through all the rows of one matrix of [outer, count, inner].
struct ColumnStrip {
  std::int64_t matrix, column, width;
};

template <class Body>
void for_each_strip(const Context& context, const Dims& shape, const Body& body) {
  const std::int64_t inner = shape[2], strips = ceil_div(inner, chunk_elements);
  for_each_item(context, shape[0] * strips, shape[1] * std::min(inner, chunk_elements), [&](std::int64_t item, int) {
    const std::int64_t column = item % strips * chunk_elements;
    body(ColumnStrip{item / strips, column, std::min(chunk_elements, inner - column)});
  });
}

/// `Sum` is wide enough that the running sum loses nothing that `T` could show.
template <class T, class Sum>
void running_sums(const kernels::CumulativeSum& kernel, const ColumnStrip& strip) {
  const std::int64_t count = kernel.x.shape[1], inner = kernel.x.shape[2];
  const std::int64_t start = (strip.matrix * count + (kernel.reverse ? count - 1 : 0)) * inner + strip.column;
  const std::int64_t step = kernel.reverse ? -inner : inner;
  const T* x = kernel.x.data<T>() + start;
  T* out = kernel.out.data<T>() + start;
  const auto add = [](Sum& sum, T term) {
    if constexpr (Real<T>) {
      return static_cast<T>(static_cast<float>(sum += static_cast<float>(term)));
    } else {
      return static_cast<T>(sum += term);
    }
  };
  if (strip.width == 1) {  // The sum stays in a register.
    Sum sum = 0;
    for (std::int64_t row = 0; row < count; ++row) out[row * step] = add(sum, x[row * step]);
    return;
  }
  std::array<Sum, chunk_elements> sums;
  std::fill_n(sums.begin(), strip.width, 0);
  for (std::int64_t row = 0; row < count; ++row) {
#pragma omp simd
    for (std::int64_t i = 0; i < strip.width; ++i) out[row * step + i] = add(sums[i], x[row * step + i]);
  }
}

/// Without branches, so that loops over it are vectorised. NOLINTNEXTLINE(misc-redundant-expression)
int matches(float x, float wanted) {
  return static_cast<int>(x == wanted) | (static_cast<int>(x != x) & static_cast<int>(wanted != wanted));
}

std::int32_t find_in_row(const kernels::FindFirst& kernel, std::int64_t row, float wanted) {
  const std::int64_t length = kernel.x.shape[1];
  Chunk buffer;
  for (std::int64_t done = 0; done < length; done += chunk_elements) {
    const std::int64_t count = std::min(chunk_elements, length - done);
    const float* x = read_floats(kernel.x, row * length + done, count, buffer.data());
    int found = 0;
#pragma omp simd reduction(| : found)
    for (std::int64_t i = 0; i < count; ++i) found |= matches(x[i], wanted);
    if (found == 0) continue;
    const float* match = std::find_if(x, x + count, [=](float value) { return matches(value, wanted) != 0; });
    return static_cast<std::int32_t>(kernel.first + done + (match - x));
  }
  return kernels::FindFirst::not_found;
}

}  // namespace

void run(const kernels::CumulativeSum& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  for_each_strip(context, kernel.x.shape, [&](const ColumnStrip& strip) {
    switch (kernel.x.dtype) {
      case DType::int32: return running_sums<std::int32_t, std::int64_t>(kernel, strip);
      case DType::bfloat16: return running_sums<bfloat16, double>(kernel, strip);
      default: return running_sums<float, double>(kernel, strip);
    }
  });
}

void run(const kernels::FindFirst& kernel, const Context& context) {
  const std::int64_t count = kernel.x.shape[1], inner = kernel.x.shape[2];
  for_each_strip(context, kernel.x.shape, [&](const ColumnStrip& strip) {
    Chunk wanted_buffer, buffer;
    const std::int64_t at = strip.matrix * inner + strip.column;
    const float* wanted = read_floats(kernel.wanted, at, strip.width, wanted_buffer.data());
    std::int32_t* out = kernel.out.data<std::int32_t>() + at;
    if (inner == 1) {
      *out = find_in_row(kernel, strip.matrix, *wanted);
      return;
    }
    std::fill_n(out, strip.width, kernels::FindFirst::not_found);
    for (std::int64_t row = count; row-- > 0;) {  // Backward, so that the lowest match is written last.
      const std::int64_t start = (strip.matrix * count + row) * inner + strip.column;
      const float* x = read_floats(kernel.x, start, strip.width, buffer.data());
      const auto position = static_cast<std::int32_t>(kernel.first + row);
#pragma omp simd
      for (std::int64_t i = 0; i < strip.width; ++i) out[i] = matches(x[i], wanted[i]) != 0 ? position : out[i];
    }
  });
}

}  // namespace tessera::detail::cpu
