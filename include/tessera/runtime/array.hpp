#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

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

  explicit operator bool() const { return memory_.use_count() > 0; }
  DType dtype() const { return dtype_; }
  const Dims& shape() const { return shape_; }
  std::int64_t size() const { return element_count(shape_); }
  std::int64_t bytes() const { return size() * size_of(dtype_); }

  /// The same elements with other extents.
  Array reshaped(const Dims& shape) const;
  /// `count` consecutive elements from `first`, as one dimension.
  Array flat_part(std::int64_t first, std::int64_t count) const;
  /// Whether no other array refers to this memory, so that writing to it surprises nobody.
  bool sole_owner() const { return memory_.use_count() == 1; }

  /// The elements as a kernel takes them.
  detail::View view() const;
  detail::View view(const Dims& shape) const { return view().reshaped(shape); }

 private:
  std::shared_ptr<std::byte> memory_;
  std::int64_t offset_ = 0;
  DType dtype_ = DType::float32;
  Dims shape_;
};

}  // namespace tessera
