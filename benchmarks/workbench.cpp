#include "workbench.hpp"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

namespace tessera::bench {
namespace {

using detail::View;

constexpr std::int64_t most_scales = 1 << 20;

/// How much must be read between two uses of one matrix for it to have left the caches.
std::int64_t bytes_beyond_cache() {
  std::int64_t last_level = 0;
#ifdef _SC_LEVEL3_CACHE_SIZE
  last_level = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
  return std::clamp<std::int64_t>(4 * last_level, 256 << 20, 1 << 30);
}

Array normal_values(Device& device, DType dtype, std::int64_t bytes) {
  constexpr std::int64_t period = 1 << 18;
  std::mt19937 engine;
  std::normal_distribution<float> normal;
  std::vector<float> values(period);
  for (float& value : values) value = normal(engine);
  const Array pattern = device.convert(device.upload<float>(values, {period}), dtype);
  std::vector<std::byte> stored(pattern.bytes());
  device.read(pattern, stored);
  Array array = device.empty(dtype, {bytes / pattern.bytes() * period});
  for (std::int64_t first = 0; first < array.size(); first += period)
    device.write(stored, array.flat_part(first, period));
  return array;
}

View matrices_in(const Array& array, std::int64_t first, Dims shape, bool transposed) {
  if (transposed) std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  const View stored = array.flat_part(first, element_count(shape)).view(shape);
  return transposed ? stored.transposed() : stored;
}

}  // namespace

Workbench::Workbench(int threads)
    : device_(make_cpu_device(threads)), ones_(device_->full(DType::float32, {most_scales}, 1)) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::e4m3}) {
    supplies_[dtype].values = normal_values(*device_, dtype, bytes_beyond_cache());
  }
  supplies_[DType::e5m2].values = normal_values(*device_, DType::e5m2, 64 << 20);
}

View Workbench::next(DType dtype, const Dims& shape, bool transposed) {
  auto& [values, used] = supplies_.at(dtype);
  if (used + element_count(shape) > values.size()) used = 0;
  return matrices_in(values, std::exchange(used, used + element_count(shape)), shape, transposed);
}

detail::kernels::Matrix Workbench::scaled(const View& values, ScaleBlock block) const {
  const std::size_t last = values.shape.size() - 1;
  Dims grid = block.grid(values.shape[last - 1], values.shape[last]);
  if (last == 2) grid.insert(0, values.shape[0]);
  return {values, matrices_in(ones_, 0, grid, values.strides[last] != 1), block};
}

}  // namespace tessera::bench
