#include "tessera/runtime/view.hpp"

#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {

View View::of(void* data, DType dtype, const Dims& shape) {
  View view{static_cast<std::byte*>(data), 0, dtype, shape, shape};
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    view.strides[dim] = stride;
    stride *= shape[dim];
  }
  return view;
}

bool View::contiguous() const {
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1 && strides[dim] != stride) return size() == 0;
    stride *= shape[dim];
  }
  return true;
}

View View::part(const Box& box) const {
  View view = *this;
  view.shape = box.extents;
  if (view.size() == 0) return view;  // An empty box may lie outside the memory.
  for (std::size_t dim = 0; dim < shape.size(); ++dim) view.offset += box.origin[dim] * strides[dim];
  return view;
}

View View::slice(std::size_t dim, std::int64_t first, std::int64_t count) const {
  Box box = Box::whole(shape);
  box.origin[dim] = first;
  box.extents[dim] = count;
  return part(box);
}

View View::at(std::int64_t index) const {
  View view = slice(0, index, 1);
  view.shape.erase(0);
  view.strides.erase(0);
  return view;
}

View View::transposed() const {
  View view = *this;
  const std::size_t last = shape.size() - 1;
  std::swap(view.shape[last - 1], view.shape[last]);
  std::swap(view.strides[last - 1], view.strides[last]);
  return view;
}

View View::reshaped(const Dims& extents) const {
  if (element_count(extents) != size() || !contiguous()) {
    throw Error("reshape: cannot view " + to_string(shape) + " as " + to_string(extents));
  }
  View view = of(base, dtype, extents);
  view.offset = offset;
  return view;
}

}  // namespace tessera::detail
