#pragma once
// Memory as a caller might have it: strided, aligned only to its elements, and with nothing to spare at its end.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "support/narrow_types.hpp"
#include "tessera/raw.hpp"

namespace tessera::test {

enum class Order : std::uint8_t { rows, padded_rows, columns, padded_columns, scattered };

/// Random values. On the CPU, touching the byte after the last element is a fault.
class CallerBuffer {
 public:
  CallerBuffer(Device& device, Dice& dice, DType dtype, const Dims& shape, Order order = Order::rows)
      : device_(device), buffer_{nullptr, dtype, shape, strides_of(shape, order)} {
    std::int64_t span = 1;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) span += (shape[dim] - 1) * buffer_.strides[dim];
    if (element_count(shape) == 0) span = 0;
    const std::int64_t skipped = dice.between(0, 1);
    memory_ = device.cuda_stream() ? device.empty(dtype, {span + skipped}).flat_part(skipped, span)
                                   : Array(before_a_guard(span * size_of(dtype)), dtype, {span});
    buffer_.data = memory_.view().data();
    bits_.resize(span);
    for (std::uint32_t& bits : bits_) bits = dice.code(dtype);
    upload();
  }

  const raw::Buffer& buffer() const { return buffer_; }

  /// What the host last gave or fetched, at a position whose leading zeros may be left out.
  std::uint32_t bits(const Dims& position) const { return bits_[offset_of(position)]; }
  float at(const Dims& position) const { return value_of(bits(position), buffer_.dtype); }

  /// Sets every element, in row-major order, to `bits_of(its number)`.
  template <class Bits>
  void assign(const Bits& bits_of) {
    for (std::int64_t i = 0; i < element_count(buffer_.shape); ++i) bits_[offset_of(i)] = bits_of(i);
    upload();
  }

  /// Fetches the elements, and returns whether the gaps between them are as they were.
  bool fetch() {
    std::vector<std::byte> bytes(memory_.bytes());
    device_.read(memory_, bytes);
    std::vector<std::uint32_t> now(bits_.size());
    const std::size_t size = size_of(buffer_.dtype);
    for (std::size_t i = 0; i < now.size(); ++i) std::memcpy(&now[i], &bytes[i * size], size);
    for (std::int64_t i = 0; i < element_count(buffer_.shape); ++i) bits_[offset_of(i)] = now[offset_of(i)];
    return now == bits_;
  }

 private:
  static Dims strides_of(const Dims& shape, Order order) {
    const bool turned = order == Order::columns || order == Order::padded_columns;
    const std::int64_t padding = order == Order::padded_rows || order == Order::padded_columns ? 3 : 0;
    Dims strides = shape;
    std::int64_t stride = order == Order::scattered ? 2 : 1;
    for (std::size_t step = 0; step < shape.size(); ++step) {
      const std::size_t dim = shape.size() - 1 - (turned && step < 2 ? 1 - step : step);
      strides[dim] = stride;
      stride = stride * shape[dim] + padding;
    }
    return strides;
  }

  static std::shared_ptr<std::byte> before_a_guard(std::size_t bytes) {
    const std::size_t page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
    void* first = mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (first == MAP_FAILED || mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    return {static_cast<std::byte*>(first) + usable - bytes, [=](std::byte*) { munmap(first, usable + page); }};
  }

  std::int64_t offset_of(const Dims& position) const {
    std::int64_t offset = 0;
    for (std::size_t back = 1; back <= std::min(position.size(), buffer_.shape.size()); ++back)
      offset += position[position.size() - back] * buffer_.strides[buffer_.shape.size() - back];
    return offset;
  }

  std::int64_t offset_of(std::int64_t number) const {
    std::int64_t offset = 0;
    for (std::size_t dim = buffer_.shape.size(); dim-- > 0; number /= buffer_.shape[dim])
      offset += number % buffer_.shape[dim] * buffer_.strides[dim];
    return offset;
  }

  void upload() {
    std::vector<std::byte> bytes(memory_.bytes());
    const std::size_t size = size_of(buffer_.dtype);
    for (std::size_t i = 0; i < bits_.size(); ++i) std::memcpy(&bytes[i * size], &bits_[i], size);
    device_.write(bytes, memory_);
  }

  Device& device_;
  raw::Buffer buffer_;
  Array memory_;
  std::vector<std::uint32_t> bits_;
};

inline Order dense_order(Dice& dice) {
  return dice.one_of({Order::rows, Order::padded_rows, Order::columns, Order::padded_columns});
}

inline Order any_order(Dice& dice) { return dice.between(0, 4) == 0 ? Order::scattered : dense_order(dice); }

inline DType real_type(Dice& dice) { return dice.one_of({DType::float32, DType::bfloat16}); }

/// The shape of the scales of a matrix or a stack.
inline Dims scales_shape(Dims values, ScaleBlock block) {
  std::ranges::copy(block.grid(values[values.size() - 2], values.back()), values.end() - 2);
  return values;
}

}  // namespace tessera::test
