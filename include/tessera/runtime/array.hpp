#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tessera/runtime/dims.hpp"
#include "tessera/runtime/dtype.hpp"
#include "tessera/runtime/view.hpp"

namespace tessera {

/// Contiguous row-major elements on one device: a rank's part of a tensor. Copies share the memory.
class Array {
 public:
  /// No array at all, which is not the same as one without elements.
  Array() = default;
  /// An array in `memory`, which must belong to the device that will use it.
  Array(std::shared_ptr<std::byte> memory, DType dtype, const Dims& shape);

  /// The caller's own memory, without a copy. It must suit the device, and stay as it is while the array or anything
  /// computed from it is in use. The library never writes to it.
  template <Element T>
  static Array borrow(const T* elements, const Dims& shape) {
    return borrow(reinterpret_cast<const std::byte*>(elements), dtype_of<T>, shape);
  }

  /// False for no array at all, and true for one without elements.
  explicit operator bool() const { return memory_.use_count() > 0; }
  /// The type of its elements.
  DType dtype() const { return dtype_; }
  /// Its own extents, not those of the whole tensor.
  const Dims& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return element_count(shape_); }
  /// The memory that its elements take.
  std::int64_t bytes() const { return size() * size_of(dtype_); }

  /// The same elements with other extents.
  Array reshaped(const Dims& shape) const;
  /// `count` consecutive elements from `first`, as one dimension.
  Array flat_part(std::int64_t first, std::int64_t count) const;
  /// Whether no other array refers to this memory, so that writing to it surprises nobody.
  bool sole_owner() const { return !borrowed_ && !host_copy_ && memory_.use_count() == 1; }

  /// The first element, in the device's memory; null on the shape-only device. Throws if the type is not `T`.
  template <Element T>
  const T* data() const {
    return reinterpret_cast<const T*>(address_as(dtype_of<T>));
  }

  /// The same int32 array, which the host knows to hold `values`. A GPU then need not be waited for to learn them.
  Array with_host_copy(std::vector<std::int32_t> values) const;
  /// Those values, or null.
  const std::int32_t* host_copy() const { return host_copy_ ? host_copy_->data() + offset_ : nullptr; }

  /// The elements as a kernel takes them.
  detail::View view() const;
  /// The same, with other extents.
  detail::View view(const Dims& shape) const { return view().reshaped(shape); }

 private:
  static Array borrow(const std::byte* elements, DType dtype, const Dims& shape);
  const std::byte* address_as(DType dtype) const;

  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<const std::vector<std::int32_t>> host_copy_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::float32;
  bool borrowed_ = false;
  Dims shape_;
};

}  // namespace tessera
