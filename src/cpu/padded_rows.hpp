#pragma once
// Small float matrices in a thread's scratch memory, as `TileMath` wants them.

#include <cstdint>

namespace tessera::detail::cpu {

/// Rows of floats. Each is followed by zeros up to a whole number of vectors.
struct PaddedRows {
  float* data;
  std::int64_t stride;

  float* row(std::int64_t index) const { return data + index * stride; }
};

/// Hands out consecutive parts of a thread's scratch memory.
class ScratchCursor {
 public:
  explicit ScratchCursor(float* memory) : next_(memory) {}

  PaddedRows take(std::int64_t rows, std::int64_t stride) {
    const PaddedRows taken{next_, stride};
    next_ += rows * stride;
    return taken;
  }

 private:
  float* next_;
};

}  // namespace tessera::detail::cpu
