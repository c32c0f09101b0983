#pragma once

#include <memory>

#include "cpu/gemm/operand.hpp"

namespace tessera::detail::cpu {

/// A vendor's bfloat16 GEMM, which is how tessera reaches AMX. It may generate code for each new shape.
class GemmLibrary {
 public:
  virtual ~GemmLibrary() = default;

  /// `out = a b` or `out += a b`, on the calling thread. `a` and `b` are bfloat16, and their scales are not read.
  /// Several threads may call it at once.
  virtual void multiply(const gemm::Operand& a, const gemm::Operand& b, const gemm::Operand& out, bool accumulate) = 0;
  /// Whether the library has a tuned kernel for matrices laid out like these.
  virtual bool is_fast(const gemm::Operand& a, const gemm::Operand& b, const gemm::Operand& out, bool accumulate) = 0;
};

/// oneDNN's GEMM, or null on a processor for which oneDNN has none in bfloat16.
std::shared_ptr<GemmLibrary> make_onednn_library();

}  // namespace tessera::detail::cpu
