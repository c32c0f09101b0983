#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "tessera/runtime/device.hpp"

namespace tessera::bench {

/// A device, and operands for the products that are timed on it.
class Workbench {
 public:
  explicit Workbench(int threads);

  Device& device() { return *device_; }

  /// A matrix, or a stack of them, of normal values. Each lies after the one before of its type, until the supply
  /// wraps round. With `transposed` the matrices are stored column by column.
  detail::View next(DType dtype, const Dims& shape, bool transposed = false);

  /// `values` with scales of 1, which are stored the same way round.
  detail::kernels::Matrix scaled(const detail::View& values, ScaleBlock block) const;

 private:
  struct Supply {
    Array values;
    std::int64_t used = 0;
  };

  std::unique_ptr<Device> device_;
  std::map<DType, Supply> supplies_;
  Array ones_;
};

}  // namespace tessera::bench
