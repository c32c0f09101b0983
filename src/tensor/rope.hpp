#pragma once

#include "tessera/tensor/attention.hpp"

namespace tessera::detail {

/// RoPE for one tensor, whose heads must be whole.
class Rotation {
 public:
  /// Throws unless the frequencies and the options suit `x`.
  Rotation(const Value& x, const Value& frequencies, const RopeOptions& options);

  /// The arrays have the shape of `x`. The inverse gives the gradient.
  kernels::Rope kernel(const Array& in, const Array& out, bool inverse) const;

 private:
  Array frequencies_, positions_;
  std::int64_t first_position_;
  float amplitude_;
  bool interleaved_;
};

}  // namespace tessera::detail
