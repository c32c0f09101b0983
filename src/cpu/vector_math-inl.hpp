// Loops and functions on float vectors. Highway includes this file once per target, hence the toggling guard.
#if defined(TESSERA_CPU_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_CPU_VECTOR_MATH_INL
#undef TESSERA_CPU_VECTOR_MATH_INL
#else
#define TESSERA_CPU_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, 16>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;

inline constexpr FloatTag floats;
inline constexpr IntTag ints;
inline constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(floats));
inline constexpr float infinity = std::numeric_limits<float>::infinity();

HWY_INLINE Floats splat(float value) { return hn::Set(floats, value); }

/// One full vector of each of several runs.
struct WholeVector {
  std::int64_t first;

  HWY_INLINE Floats load(const float* run) const { return hn::LoadU(floats, run + first); }
  HWY_INLINE void store(Floats values, float* run) const { hn::StoreU(values, floats, run + first); }
  HWY_INLINE static Floats padded(Floats values, float /*padding*/) { return values; }
};

/// The last `count` elements of each of several runs. The other lanes load as zero and touch no memory.
struct PartialVector {
  std::int64_t first, count;

#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_INLINE Floats load(const float* run) const {
    HWY_ALIGN float buffer[lanes] = {};
    std::copy_n(run + first, count, buffer);
    return hn::Load(floats, buffer);
  }
  HWY_INLINE void store(Floats values, float* run) const {
    HWY_ALIGN float buffer[lanes];
    hn::Store(values, floats, buffer);
    std::copy_n(buffer, count, run + first);
  }
#else
  HWY_INLINE Floats load(const float* run) const {
    return hn::MaskedLoad(hn::FirstN(floats, count), floats, run + first);
  }
  HWY_INLINE void store(Floats values, float* run) const {
    hn::BlendedStore(values, hn::FirstN(floats, count), floats, run + first);
  }
#endif
  HWY_INLINE Floats padded(Floats values, float padding) const {
    return hn::IfThenElse(hn::FirstN(floats, count), values, splat(padding));
  }
};

/// Calls `body` with a `WholeVector` or a `PartialVector` for each part of `[first, end)`.
template <class Body>
HWY_INLINE void for_each_vector(std::int64_t first, std::int64_t end, const Body& body) {
  for (; first + lanes <= end; first += lanes) body(WholeVector{first});
  if (first < end) body(PartialVector{first, end - first});
}

/// `exp(x) = fraction * 2^exponent`.
struct ExpParts {
  Floats fraction;
  hn::Vec<IntTag> exponent;
};

/// Meaningful for |x| up to a few hundred. A NaN gives a NaN fraction.
HWY_INLINE ExpParts exp_parts(Floats x) {
  const Floats rounder = splat(0x1.8p23F);  // Adding it leaves the nearest integer in the low bits.
  const Floats shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Floats n = hn::Sub(shifted, rounder);
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Floats r = hn::NegMulAdd(n, splat(1.42860682e-6F), hn::NegMulAdd(n, splat(0x1.62e4p-1F), x));
  // A minimax fit of exp on |r| <= ln 2 / 2.
  Floats sum = hn::MulAdd(splat(0.00138144668F), r, splat(0.00836878043F));
  sum = hn::MulAdd(sum, r, splat(0.0416683942F));
  sum = hn::MulAdd(sum, r, splat(0.166665201F));
  sum = hn::MulAdd(sum, r, splat(0.499999934F));
  sum = hn::MulAdd(sum, r, splat(1));
  return {hn::MulAdd(sum, r, splat(1)), hn::Sub(hn::BitCast(ints, shifted), hn::BitCast(ints, rounder))};
}

HWY_INLINE Floats power_of_two(hn::Vec<IntTag> exponent) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(ints, 127))));
}

/// Limits the magnitude. Unlike `Min` and `Max`, it keeps a NaN on every target.
HWY_INLINE Floats clamp_magnitude(Floats x, float limit) {
  return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(limit)), hn::CopySignToAbs(splat(limit), x), x);
}

/// For any x.
HWY_INLINE Floats exp(Floats x) {
  const ExpParts parts = exp_parts(clamp_magnitude(x, 110));
  const auto half = hn::ShiftRight<1>(parts.exponent);  // Two factors reach both infinity and the subnormals.
  return hn::Mul(hn::Mul(parts.fraction, power_of_two(half)), power_of_two(hn::Sub(parts.exponent, half)));
}

/// For x up to 88. Gives zero in place of subnormals, which would slow down later arithmetic.
HWY_INLINE Floats exp_flushed(Floats x) {
  const ExpParts parts = exp_parts(x);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33F)), hn::Mul(parts.fraction, power_of_two(parts.exponent)));
}

}  // namespace tessera::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
