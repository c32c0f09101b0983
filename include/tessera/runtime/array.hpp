#pragma once
// The local array: one rank's shard of a tensor, in device memory.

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
  /// A null array, which differs from an array with zero elements.
  Array() = default;
  /// An array in `memory`, which must belong to the device that will use it.
  Array(std::shared_ptr<std::byte> memory, DType dtype, const Dims& shape);

  /// Wraps the caller's memory without a copy. The memory must suit the device, and stay unchanged while the array or
  /// anything computed from it is in use. The library never writes to it.
  template <Element T>
  static Array borrow(const T* elements, const Dims& shape) {
    return borrow(reinterpret_cast<const std::byte*>(elements), dtype_of<T>, shape);
  }

  /// False for a null array. An array with zero elements is true.
  explicit operator bool() const { return memory_.use_count() > 0; }
  /// The type of its elements.
  DType dtype() const { return dtype_; }
  /// The local extents, not those of the whole tensor.
  const Dims& shape() const { return shape_; }
  /// The number of elements.
  std::int64_t size() const { return element_count(shape_); }
  /// The size of the elements in bytes.
  std::int64_t bytes() const { return size() * size_of(dtype_); }

  /// The same elements with other extents.
  Array reshaped(const Dims& shape) const;
  /// `count` consecutive elements from `first`, as one dimension.
  Array flat_part(std::int64_t first, std::int64_t count) const;
  /// Whether no other array refers to this memory, so that it is safe to write in place.
  bool sole_owner() const { return !borrowed_ && !host_copy_ && !host_cache_ && memory_.use_count() == 1; }

  /// The first element, in the device's memory; null on the shape-only device. Throws if the type is not `T`.
  template <Element T>
  const T* data() const {
    return reinterpret_cast<const T*>(address_as(dtype_of<T>));
  }

  /// This int32 array with a host copy of its `values` attached, so that reading them needs no GPU synchronisation.
  Array with_host_copy(std::vector<std::int32_t> values) const;
  /// The values attached by `with_host_copy`, or null.
  const std::int32_t* host_copy() const { return host_copy_ ? host_copy_->data() + offset_ : nullptr; }
  /// Internal: this array with a place, shared by its copies, where a kernel that has to read it may keep its values.
  Array with_host_cache() const;
  /// Internal: that place, or null.
  std::vector<std::int32_t>* host_cache() const { return host_cache_.get(); }

  /// The elements as a kernel takes them.
  detail::View view() const;
  /// The elements as a kernel takes them, reshaped to `shape`.
  detail::View view(const Dims& shape) const { return view().reshaped(shape); }

 private:
  static Array borrow(const std::byte* elements, DType dtype, const Dims& shape);
  const std::byte* address_as(DType dtype) const;

  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<const std::vector<std::int32_t>> host_copy_;
  std::shared_ptr<std::vector<std::int32_t>> host_cache_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::float32;
  bool borrowed_ = false;
  Dims shape_;
};

}  // namespace tessera
