// Kernels on views with any strides.

#include <algorithm>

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

void zip_integers(kernels::BinaryOp op, const std::int32_t* a, const std::int32_t* b, std::int32_t* out,
                  std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto wrapped_sum = static_cast<std::int32_t>(std::int64_t{a[i]} + b[i]);
    out[i] = op == kernels::BinaryOp::add ? wrapped_sum : std::max(a[i], b[i]);
  }
}

template <Element T>
void zip_tiles(const kernels::Binary& kernel, const Context& context,
               void (*zip)(kernels::BinaryOp, const T*, const T*, T*, std::int64_t)) {
  const Tiling tiling{&kernel.out, &kernel.a, &kernel.b};
  for_each_item(context, tiling.tile_count(), tiling.tile_size(), [&](std::int64_t index, int) {
    const auto [out, a, b] = tiling.tiles(index);
    TileBuffer first, second;
    const Tile result = is_run_of(out, dtype_of<T>) ? out : first.shaped_like(out, dtype_of<T>);
    zip(kernel.op, as_run<T>(a, first), as_run<T>(b, second), reinterpret_cast<T*>(result.data), out.size());
    if (result.data != out.data) copy_tile(result, out);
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
  if (kernel.out.size() == 0) return;
  if (kernel.out.dtype == DType::int32) {
    zip_tiles(kernel, context, zip_integers);
  } else {
    zip_tiles(kernel, context, row_math().zip);
  }
}

}  // namespace tessera::detail::cpu
