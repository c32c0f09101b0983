#include "tessera/raw/buffer.hpp"

#include <algorithm>
#include <utility>

#include "raw/call.hpp"

namespace tessera {

Dims detail::raw_strides(std::string_view operation, std::string_view name, const raw::ConstBuffer& buffer) {
  const Dims& shape = buffer.shape;
  // Far beyond any memory, and small enough that sums of offsets in bytes cannot overflow.
  constexpr std::int64_t most_elements = std::int64_t{1} << 56;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || std::max<std::int64_t>(extent, 1) > most_elements / count)
      refuse(std::string(operation), "{} cannot have the shape {}", name, to_string(shape));
    count *= std::max<std::int64_t>(extent, 1);
  }
  Dims strides = View::of(nullptr, buffer.dtype, shape).strides;
  if (buffer.strides.empty()) return strides;
  if (buffer.strides.size() != shape.size()) {
    refuse(std::string(operation), "{} has the shape {} but the strides {}. Give one for each dimension, or none", name,
           to_string(shape), to_string(buffer.strides));
  }
  for (std::size_t dim = 0; dim < shape.size() && element_count(shape) > 0; ++dim) {
    if (shape[dim] == 1) continue;  // Its stride is never used, and frameworks put anything there.
    strides[dim] = buffer.strides[dim];
    if (strides[dim] >= 0 && strides[dim] <= most_elements / shape[dim]) continue;
    refuse(std::string(operation), "{} has the strides {}, of which one is negative or too large. Copy it first", name,
           to_string(buffer.strides));
  }
  return strides;
}

namespace raw {

ConstBuffer ConstBuffer::transposed() const {
  const std::size_t rank = shape.size();
  if (rank < 2) detail::refuse("transposed", "the shape {} has fewer than two dimensions", to_string(shape));
  ConstBuffer result{data, dtype, shape, detail::raw_strides("transposed", "the buffer", *this), location};
  std::swap(result.shape[rank - 2], result.shape[rank - 1]);
  std::swap(result.strides[rank - 2], result.strides[rank - 1]);
  return result;
}

Buffer Buffer::transposed() const {
  const ConstBuffer result = ConstBuffer(*this).transposed();
  return {data, dtype, result.shape, result.strides, location};
}

Operand Operand::transposed() const {
  const ConstBuffer flipped = values.transposed();
  if (!scales) return flipped;
  const ConstBuffer grid = detail::as_scale_grid("transposed", "the operand", *scales, values.shape, block);
  return {flipped, grid.transposed(), {block.columns, block.rows}};
}

Buffer buffer_of(Device& device, const Array& array) {
  if (!array) throw InputError("buffer_of: there is no array");
  if (!device.holds_values()) return {nullptr, array.dtype(), array.shape()};
  return {array.view().data(), array.dtype(), array.shape(), {}, detail::location_of(device)};
}

}  // namespace raw
}  // namespace tessera
