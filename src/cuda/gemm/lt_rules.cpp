#include <algorithm>
#include <array>
#include <limits>

#include "cuda/gemm/lt.hpp"

namespace tessera::detail::cuda {
namespace {

bool on_boundary(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer) % 16 == 0; }

bool whole_accesses(std::int64_t elements, DType dtype) { return elements * size_of(dtype) % 16 == 0; }

const char* broken_fp8_rule(const LtProblem& p, int capability) {
  using enum LtScaling;
  if (capability < 89) return "fp8 needs compute capability 8.9";
  if (p.a.dtype == DType::e5m2 && p.b.dtype == DType::e5m2) return "only one operand may be e5m2";
  if (!p.a.along_k || !p.b.along_k) return "fp8 operands must be contiguous along k";
  if (p.k % 16 != 0 || !whole_accesses(p.m, p.out.dtype))
    return "k, and m in the output's type, must be multiples of 16 bytes";
  if (p.batch != 1) return "scales serve one matrix only";
  if (!on_boundary(p.a.scales) || !on_boundary(p.b.scales)) return "scales must start at a multiple of 16 bytes";
  if (p.a.scaling == scalar && p.b.scaling == scalar) return nullptr;

  if (capability != 90) return "only Hopper takes more than one float32 scale for an operand";
  if (p.a.scales == nullptr || p.b.scales == nullptr) return "both operands need their scales";
  if (p.a.scaling == lines && p.b.scaling == lines) return nullptr;
  if (std::min(p.a.scaling, p.b.scaling) != tiles)
    return "scales go by lines on both sides, or by tiles against tiles or blocks";
  return p.m % 8 == 0 && p.n % 8 == 0 ? nullptr : "with tiles, m and n must be multiples of 8";
}

}  // namespace

const char* broken_rule(const LtProblem& p, int capability) {
  constexpr std::int64_t most = std::numeric_limits<std::int32_t>::max();
  if (std::min({p.batch, p.m, p.n, p.k}) < 1) return "no extent may be 0";
  if (std::max({p.batch, p.m, p.n, p.k, p.a.leading, p.b.leading, p.out.leading}) > most)
    return "extents must be below 2^31";
  // Only fp8 needs this alignment, but demanding it of all types lets one plan serve every call of a shape.
  for (const LtMatrix& x : {p.a, p.b, p.out}) {
    if (!on_boundary(x.data) || !whole_accesses(x.leading, x.dtype) || !whole_accesses(x.batch_stride, x.dtype)) {
      return "pointers and strides must be multiples of 16 bytes";
    }
  }
  if (p.a.leading < (p.a.along_k ? p.k : p.m) || p.b.leading < (p.b.along_k ? p.k : p.n) || p.out.leading < p.m) {
    return "lines must not overlap";
  }
  if (p.out.dtype != DType::float32 && p.out.dtype != DType::bfloat16) return "the output must be float32 or bfloat16";
  if (is_fp8(p.a.dtype) && is_fp8(p.b.dtype)) return broken_fp8_rule(p, capability);

  if (p.a.dtype != p.b.dtype || (p.a.dtype != DType::bfloat16 && p.a.dtype != DType::float32)) {
    return "the operands must both be fp8, both bfloat16 or both float32";
  }
  if (size_of(p.out.dtype) < size_of(p.a.dtype)) return "the output must not be narrower than the operands";
  const auto is_scaled = [](const LtMatrix& x) { return x.scales != nullptr || x.scaling != LtScaling::scalar; };
  return is_scaled(p.a) || is_scaled(p.b) ? "only fp8 operands take scales" : nullptr;
}

}  // namespace tessera::detail::cuda
