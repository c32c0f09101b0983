#pragma once

#include <bit>
#include <memory>

#include "cuda/gpu.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {

/// Equal float32 values that are kept between kernels, which spares each a launch to fill its own.
class FilledBuffer {
 public:
  FilledBuffer(Gpu& gpu, float value) : gpu_(gpu), value_(value) {}

  /// A later call for more frees these, in the stream's order.
  float* at_least(std::int64_t count, const Context& context) {
    if (count > size_) {
      const auto size = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
      memory_ = gpu_.allocate(size * size_of(DType::float32));
      run(kernels::Fill{View::of(memory_.get(), DType::float32, {size}), value_}, context);
      size_ = size;
    }
    return reinterpret_cast<float*>(memory_.get());
  }

 private:
  Gpu& gpu_;
  float value_;
  std::shared_ptr<std::byte> memory_;
  std::int64_t size_ = 0;
};

}  // namespace tessera::detail::cuda
