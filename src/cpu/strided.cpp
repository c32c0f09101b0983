// Kernels on views with any strides.

#include <algorithm>
#include <array>
#include <functional>

#include "cpu/convert.hpp"
#include "cpu/kernels.hpp"
#include "cpu/parallel.hpp"
#include "cpu/row_math.hpp"
#include "cpu/tiles.hpp"

namespace tessera::detail::cpu {
namespace {

bool is_run_of(const Tile& tile, DType dtype) { return tile.dtype == dtype && tile.contiguous(); }

/// The elements of `tile` as one run of `T`, copied to `buffer` if need be.
template <Element T>
const T* as_run(const Tile& tile, TileBuffer& buffer) {
  if (is_run_of(tile, dtype_of<T>)) return reinterpret_cast<const T*>(tile.data);
  const Tile packed = buffer.shaped_like(tile, dtype_of<T>);
  copy_tile(tile, packed);
  return reinterpret_cast<const T*>(packed.data);
}

/// `out = function(a, b)`, in a loop that the compiler vectorises. `out` may be an input.
template <class T, class Out, class Function>
void zip_runs(const T* a, const T* b, Out* out, std::int64_t count, const Function& function) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(a[i], b[i]));
}

void zip_integers(kernels::BinaryOp op, const std::int32_t* a, const std::int32_t* b, std::int32_t* out,
                  std::int64_t count) {
  const auto each = [&](const auto& function) { zip_runs(a, b, out, count, function); };
  switch (op) {  // Unsigned arithmetic wraps around.
    case kernels::BinaryOp::add: return each(std::plus<std::uint32_t>());
    case kernels::BinaryOp::subtract: return each(std::minus<std::uint32_t>());
    case kernels::BinaryOp::multiply: return each(std::multiplies<std::uint32_t>());
    case kernels::BinaryOp::minimum: return each([](std::int32_t x, std::int32_t y) { return x < y ? x : y; });
    default: return each([](std::int32_t x, std::int32_t y) { return x > y ? x : y; });
  }
}

template <class T>
void compare_runs(kernels::Comparison op, const T* a, const T* b, std::int32_t* out, std::int64_t count) {
  const auto each = [&](const auto& function) { zip_runs(a, b, out, count, function); };
  using enum kernels::Comparison;
  switch (op) {
    case equal: return each(std::equal_to<T>());
    case not_equal: return each(std::not_equal_to<T>());
    case less: return each(std::less<T>());
    case less_equal: return each(std::less_equal<T>());
    case greater: return each(std::greater<T>());
    case greater_equal: return each(std::greater_equal<T>());
    case both: return each([](T x, T y) { return x != 0 && y != 0; });
    case either: return each([](T x, T y) { return x != 0 || y != 0; });
  }
}

/// Runs `zip` on each tile of a `Binary` or a `Compare`, with operands of type `T` and results of type `Out`.
template <class Kernel, class Op, Element T, Element Out>
void zip_tiles(const Kernel& kernel, const Context& context, void (*zip)(Op, const T*, const T*, Out*, std::int64_t)) {
  if (kernel.out.size() == 0) return;
  const Tiling tiling{&kernel.out, &kernel.a, &kernel.b};
  for_each_item(context, tiling.tile_count(), tiling.tile_size(), [&](std::int64_t index, int) {
    const auto [out, a, b, unused] = tiling.tiles(index);
    TileBuffer first, second;
    const Tile result = is_run_of(out, dtype_of<Out>) ? out : first.shaped_like(out, dtype_of<Out>);
    zip(kernel.op, as_run<T>(a, first), as_run<T>(b, second), reinterpret_cast<Out*>(result.data), out.size());
    if (result.data != out.data) copy_tile(result, out);
  });
}

template <Element T>
void select_tiles(const kernels::Select& kernel, const Context& context) {
  const Tiling tiling{&kernel.out, &kernel.mask, &kernel.a, &kernel.b};
  for_each_item(context, tiling.tile_count(), tiling.tile_size(), [&](std::int64_t index, int) {
    const auto tiles = tiling.tiles(index);
    std::array<TileBuffer, 3> buffers;
    const auto* mask = as_run<std::int32_t>(tiles[1], buffers[0]);
    const T* a = as_run<T>(tiles[2], buffers[1]);
    const T* b = as_run<T>(tiles[3], buffers[2]);
    const Tile result = tiles[0].contiguous() ? tiles[0] : buffers[1].shaped_like(tiles[0], dtype_of<T>);
    T* out = reinterpret_cast<T*>(result.data);
    const std::int64_t count = result.size();
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      if constexpr (std::same_as<T, bfloat16>) {
        const std::uint16_t x = a[i].bits, y = b[i].bits;
        out[i].bits = mask[i] != 0 ? x : y;
      } else {
        const T x = a[i], y = b[i];
        out[i] = mask[i] != 0 ? x : y;
      }
    }
    if (result.data != tiles[0].data) copy_tile(result, tiles[0]);
  });
}

}  // namespace

void run(const kernels::Copy& kernel, const Context& context) {
  if (kernel.to.size() == 0) return;
  const Tiling tiling{&kernel.to, &kernel.from};
  for_each_item(context, tiling.tile_count(), tiling.tile_size(), [&](std::int64_t index, int) {
    const auto tiles = tiling.tiles(index);
    copy_tile(tiles[1], tiles[0]);
  });
}

void run(const kernels::Fill& kernel, const Context& context) {
  alignas(float) std::byte element[sizeof(float)];
  narrow(&kernel.value, element, kernel.out.dtype, 1);
  View repeated = View::of(element, kernel.out.dtype, kernel.out.shape);
  std::ranges::fill(repeated.strides, 0);
  run(kernels::Copy{repeated, kernel.out}, context);
}

void run(const kernels::Binary& kernel, const Context& context) {
  if (kernel.out.dtype == DType::int32) {
    zip_tiles(kernel, context, zip_integers);
  } else {
    zip_tiles(kernel, context, row_math().zip);
  }
}

void run(const kernels::Compare& kernel, const Context& context) {
  if (kernel.a.dtype == DType::int32) {
    zip_tiles(kernel, context, compare_runs<std::int32_t>);
  } else {
    zip_tiles(kernel, context, compare_runs<float>);
  }
}

void run(const kernels::Select& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  switch (kernel.out.dtype) {
    case DType::int32: return select_tiles<std::int32_t>(kernel, context);
    case DType::bfloat16: return select_tiles<bfloat16>(kernel, context);
    default: return select_tiles<float>(kernel, context);
  }
}

}  // namespace tessera::detail::cpu
