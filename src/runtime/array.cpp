#include "tessera/runtime/array.hpp"

#include <fmt/format.h>

#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera {

Array::Array(std::shared_ptr<std::byte> memory, DType dtype, const Dims& shape)
    : memory_(std::move(memory)), dtype_(dtype), shape_(shape) {}

Array Array::borrow(const std::byte* elements, DType dtype, const Dims& shape) {
  if (elements == nullptr && element_count(shape) != 0) throw InputError("borrow: the pointer is null");
  Array array({const_cast<std::byte*>(elements), [](std::byte* /*not_ours*/) {}}, dtype, shape);
  array.borrowed_ = true;
  return array;
}

const std::byte* Array::address_as(DType dtype) const {
  if (dtype != dtype_)
    throw InputError(fmt::format("data: the array holds {}, not {}", to_string(dtype_), to_string(dtype)));
  return memory_ ? view().data() : nullptr;
}

Array Array::reshaped(const Dims& shape) const {
  if (element_count(shape) != size()) {
    throw InputError(fmt::format("reshape: {} and {} differ in size", to_string(shape_), to_string(shape)));
  }
  Array array = *this;
  array.shape_ = shape;
  return array;
}

Array Array::flat_part(std::int64_t first, std::int64_t count) const {
  if (first < 0 || count < 0 || first + count > size()) {
    throw InputError(fmt::format("flat_part: {} elements from {} are not within {}", count, first, size()));
  }
  Array array = *this;
  array.offset_ += first;
  array.shape_ = {count};
  array.host_cache_.reset();
  return array;
}

Array Array::with_host_copy(std::vector<std::int32_t> values) const {
  if (dtype_ != DType::int32 || std::ssize(values) != size()) {
    throw InputError(
        fmt::format("with_host_copy: {} int32 are no copy of {} {}", values.size(), size(), to_string(dtype_)));
  }
  values.insert(values.begin(), offset_, 0);
  Array array = *this;
  array.host_copy_ = std::make_shared<const std::vector<std::int32_t>>(std::move(values));
  return array;
}

Array Array::with_host_cache() const {
  Array array = *this;
  array.host_cache_ = std::make_shared<std::vector<std::int32_t>>();
  return array;
}

detail::View Array::view() const {
  auto elements = detail::View::of(memory_.get(), dtype_, shape_);
  elements.offset = offset_;
  return elements;
}

}  // namespace tessera
