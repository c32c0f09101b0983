// Kernels on views with any strides.

#include <array>
#include <numeric>

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

constexpr int walked_views = 4;

/// One dimension of up to four views of one shape.
struct Axis {
  std::int64_t extent = 1;
  std::int64_t strides[walked_views] = {1, 1, 1, 1};
};

/// The views as rows along the first one's densest dimension, with as few other dimensions as they allow.
struct Walk {
  Axis inner;
  Axis outer[max_dimensions - 1];  ///< Minor first.
  int outer_count = 0;

  Walk(std::initializer_list<View> views) {
    const View& leader = *views.begin();
    FixedList<Axis, max_dimensions> axes;
    for (std::size_t dim = leader.shape.size(); dim-- > 0;) {
      Axis axis{leader.shape[dim], {}};
      std::transform(views.begin(), views.end(), axis.strides, [=](const View& view) { return view.strides[dim]; });
      if (axis.extent > 1) axes.push_back(axis);
    }
    std::stable_sort(axes.begin(), axes.end(),
                     [](const Axis& a, const Axis& b) { return a.strides[0] < b.strides[0]; });
    Axis* last = nullptr;
    for (const Axis& axis : axes) {
      const auto continues = [&](int view) { return axis.strides[view] == last->strides[view] * last->extent; };
      if (last != nullptr && continues(0) && continues(1) && continues(2) && continues(3)) {
        last->extent *= axis.extent;
      } else {
        last = last == nullptr ? &inner : &outer[outer_count++];
        *last = axis;
      }
    }
  }

  std::int64_t rows() const {
    return std::accumulate(outer, outer + outer_count, std::int64_t{1},
                           [](std::int64_t count, const Axis& axis) { return count * axis.extent; });
  }

  /// In its strides, where each view has this element.
  __device__ __forceinline__ Axis place(std::int64_t row, std::int64_t column) const {
    Axis found;
#pragma unroll
    for (int view = 0; view < walked_views; ++view) found.strides[view] = column * inner.strides[view];
#pragma unroll
    for (int dim = 0; dim < static_cast<int>(max_dimensions) - 1; ++dim) {
      if (dim >= outer_count) break;
      const std::int64_t rest = dim + 1 < outer_count ? row / outer[dim].extent : 0;
      const std::int64_t position = row - rest * outer[dim].extent;
#pragma unroll
      for (int view = 0; view < walked_views; ++view) found.strides[view] += position * outer[dim].strides[view];
      row = rest;
    }
    return found;
  }
};

__device__ __forceinline__ Bits converted(const Bits& bits, DType from, DType to) {
  return from == to ? bits : encode(decode(bits, from), to);
}

/// The source is dense along `walk.outer[dense]`, and the destination along `walk.inner`.
void copy_transposing(Walk walk, int dense, Elements from, Elements to, const Context& context) {
  const Axis across = walk.outer[dense];
  std::copy(walk.outer + dense + 1, walk.outer + walk.outer_count, walk.outer + dense);
  --walk.outer_count;
  const auto read = [=] __device__(std::int64_t matrix, std::int64_t row, std::int64_t column, int count) {
    return converted(from.load(walk.place(matrix, row).strides[1] + column, count), from.dtype, to.dtype);
  };
  const auto write = [=] __device__(std::int64_t matrix, std::int64_t column, std::int64_t row, int count,
                                    const Bits& x) {
    to.store(walk.place(matrix, row).strides[0] + column * across.strides[0], count, x);
  };
  transpose(context, walk.rows(), walk.inner.extent, across.extent, read, write);
}

__device__ __forceinline__ Pack zip_reals(kernels::BinaryOp op, const Pack& a, const Pack& b) {
  using enum kernels::BinaryOp;
  switch (op) {
    case add: return tabulate([&](int i) { return a[i] + b[i]; });
    case subtract: return tabulate([&](int i) { return a[i] - b[i]; });
    case multiply: return tabulate([&](int i) { return a[i] * b[i]; });
    case divide: return tabulate([&](int i) { return a[i] / b[i]; });
    case maximum: return tabulate([&](int i) { return Larger()(a[i], b[i]); });
    case minimum: return tabulate([&](int i) { return Smaller()(a[i], b[i]); });
    default: return tabulate([&](int i) { return a[i] == b[i] ? 1.0F : 0.0F; });
  }
}

__device__ __forceinline__ Eight<std::int32_t> as_integers(const Bits& bits) {
  return each(bits, [](std::uint32_t word) { return static_cast<std::int32_t>(word); });
}

__device__ __forceinline__ Bits zip_integers(kernels::BinaryOp op, const Bits& a, const Bits& b) {
  using enum kernels::BinaryOp;
  const Eight<std::int32_t> x = as_integers(a), y = as_integers(b);
  switch (op) {
    case add: return tabulate([&](int i) { return a[i] + b[i]; });
    case subtract: return tabulate([&](int i) { return a[i] - b[i]; });
    case multiply: return tabulate([&](int i) { return a[i] * b[i]; });
    case minimum: return tabulate([&](int i) { return x[i] < y[i] ? a[i] : b[i]; });
    default: return tabulate([&](int i) { return x[i] > y[i] ? a[i] : b[i]; });
  }
}

template <class T>
__device__ __forceinline__ Bits compared(kernels::Comparison op, const Eight<T>& a, const Eight<T>& b) {
  using enum kernels::Comparison;
  switch (op) {
    case equal: return tabulate([&](int i) { return a[i] == b[i] ? 1U : 0U; });
    case not_equal: return tabulate([&](int i) { return a[i] != b[i] ? 1U : 0U; });
    case less: return tabulate([&](int i) { return a[i] < b[i] ? 1U : 0U; });
    case less_equal: return tabulate([&](int i) { return a[i] <= b[i] ? 1U : 0U; });
    case greater: return tabulate([&](int i) { return a[i] > b[i] ? 1U : 0U; });
    case greater_equal: return tabulate([&](int i) { return a[i] >= b[i] ? 1U : 0U; });
    case both: return tabulate([&](int i) { return a[i] != 0 && b[i] != 0 ? 1U : 0U; });
    default: return tabulate([&](int i) { return a[i] != 0 || b[i] != 0 ? 1U : 0U; });
  }
}

/// `out = zip(a, b)` pack by pack, on the bits of the views of a `Binary` or a `Compare`.
template <class Kernel, class Zip>
void zip_packs(const Kernel& kernel, const Context& context, const Zip& zip) {
  if (kernel.out.size() == 0) return;
  const Walk walk{kernel.out, kernel.a, kernel.b};
  const Elements a = kernel.a, b = kernel.b, out = kernel.out;
  for_each_row_pack(context, walk.rows(), walk.inner.extent,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const Axis at = walk.place(row, column);
                      const Bits x = a.load(at.strides[1], count, walk.inner.strides[1]);
                      const Bits y = b.load(at.strides[2], count, walk.inner.strides[2]);
                      out.store(at.strides[0], count, zip(x, y), walk.inner.strides[0]);
                    });
}

}  // namespace

void run(const kernels::Fill& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  const Walk walk{kernel.out};
  const Elements out = kernel.out;
  const float value = kernel.value;
  for_each_row_pack(
      context, walk.rows(), walk.inner.extent, [=] __device__(std::int64_t row, std::int64_t column, int count) {
        out.store(walk.place(row, column).strides[0], count, encode(splat(value), out.dtype), walk.inner.strides[0]);
      });
}

void run(const kernels::Copy& kernel, const Context& context) {
  if (kernel.to.size() == 0) return;
  const Walk walk{kernel.to, kernel.from};
  const Elements from = kernel.from, to = kernel.to;
  constexpr std::int64_t worth_a_tile = 16;
  if (walk.inner.strides[0] == 1 && walk.inner.strides[1] > 1 && walk.inner.extent >= worth_a_tile) {
    for (int dim = 0; dim < walk.outer_count; ++dim) {
      if (walk.outer[dim].strides[1] != 1 || walk.outer[dim].extent < worth_a_tile) continue;
      return copy_transposing(walk, dim, from, to, context);
    }
  }
  for_each_row_pack(context, walk.rows(), walk.inner.extent,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const Axis at = walk.place(row, column);
                      const Bits bits = from.load(at.strides[1], count, walk.inner.strides[1]);
                      to.store(at.strides[0], count, converted(bits, from.dtype, to.dtype), walk.inner.strides[0]);
                    });
}

void run(const kernels::Binary& kernel, const Context& context) {
  const DType a = kernel.a.dtype, b = kernel.b.dtype, out = kernel.out.dtype;
  const kernels::BinaryOp op = kernel.op;
  if (op == kernels::BinaryOp::power) {  // A kernel apart, so that a sum does not pay for the registers of `powf`.
    return zip_packs(kernel, context, [=] __device__(const Bits& x, const Bits& y) {
      const Pack bases = decode_real(x, a), exponents = decode_real(y, b);
      return encode_real(tabulate([&](int i) { return powf(bases[i], exponents[i]); }), out);
    });
  }
  zip_packs(kernel, context, [=] __device__(const Bits& x, const Bits& y) {
    if (out == DType::int32) return zip_integers(op, x, y);
    return encode_real(zip_reals(op, decode_real(x, a), decode_real(y, b)), out);
  });
}

void run(const kernels::Compare& kernel, const Context& context) {
  const DType a = kernel.a.dtype, b = kernel.b.dtype;
  const kernels::Comparison op = kernel.op;
  zip_packs(kernel, context, [=] __device__(const Bits& x, const Bits& y) {
    if (a == DType::int32) return compared(op, as_integers(x), as_integers(y));
    return compared(op, decode_real(x, a), decode_real(y, b));
  });
}

void run(const kernels::Select& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  const Walk walk{kernel.out, kernel.mask, kernel.a, kernel.b};
  const Elements mask = kernel.mask, a = kernel.a, b = kernel.b, out = kernel.out;
  for_each_row_pack(context, walk.rows(), walk.inner.extent,
                    [=] __device__(std::int64_t row, std::int64_t column, int count) {
                      const Axis at = walk.place(row, column);
                      const Bits chosen = mask.load(at.strides[1], count, walk.inner.strides[1]);
                      const Bits x = a.load(at.strides[2], count, walk.inner.strides[2]);
                      const Bits y = b.load(at.strides[3], count, walk.inner.strides[3]);
                      const Bits result = tabulate([&](int i) { return chosen[i] != 0 ? x[i] : y[i]; });
                      out.store(at.strides[0], count, result, walk.inner.strides[0]);
                    });
}

}  // namespace tessera::detail::cuda
