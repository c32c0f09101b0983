#pragma once
// The strided view through which kernels see an array.

#include <cstddef>
#include <cstdint>

#include "tessera/runtime/dims.hpp"
#include "tessera/runtime/dtype.hpp"

namespace tessera::detail {

/// Strided elements in a device's memory, not owned. Only the device may dereference `base`.
struct View {
  std::byte* base = nullptr;  ///< Null on the shape-only device, which is why `offset` is kept apart.
  std::int64_t offset = 0;    ///< In elements.
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;  ///< In elements; 0 repeats an element.

  /// Contiguous row-major elements at `data`.
  static View of(void* data, DType dtype, const Dims& shape);

  template <class T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(base + offset * size_of(dtype));
  }
  std::int64_t size() const { return element_count(shape); }
  bool contiguous() const;

  /// The part in `box`, whose origin counts from this view's first element.
  View part(const Box& box) const;
  /// `count` positions of dimension `dim`, from `first`.
  View slice(std::size_t dim, std::int64_t first, std::int64_t count) const;
  /// Position `index` of the first dimension, which is dropped.
  View at(std::int64_t index) const;
  /// The last two dimensions exchanged.
  View transposed() const;
  /// The same contiguous elements with other extents.
  View reshaped(const Dims& extents) const;
};

}  // namespace tessera::detail
