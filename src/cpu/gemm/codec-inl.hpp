// Loads and stores of every type but int32 as float32 vectors. Compiled once for each Highway target.

#if defined(TESSERA_PRODUCT_CODEC_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_CODEC_INL
#undef TESSERA_PRODUCT_CODEC_INL
#else
#define TESSERA_PRODUCT_CODEC_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tessera/runtime/dtype.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::ScalableTag<std::int32_t>;
using ShortTag = hn::ScalableTag<std::int16_t>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Shorts = hn::Vec<ShortTag>;
inline constexpr FloatTag f32;
inline constexpr IntTag i32;
inline constexpr ShortTag i16;

inline constexpr std::int64_t lanes = hn::MaxLanes(f32);
static_assert(lanes >= 4, "tessera's products need 128-bit vectors or wider");
inline constexpr int vector_registers = lanes == 16 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// The unit of conversion: fp8 is decoded in 16-bit lanes, and one vector of those fills two of floats.
/// Initialise aggregates of vectors with braces: on Arm, GCC cannot compile their implicit constructors for the target.
struct Pair {
  Floats low, high;
};
inline constexpr std::int64_t pair_lanes = 2 * lanes;

template <DType Type>
inline constexpr std::int64_t pair_bytes = pair_lanes * size_of(Type);

/// The factor by which the result of `decode` must be multiplied. Callers fold it into a scale, which saves work.
template <DType Type>
inline constexpr float decode_gain = Type == DType::e4m3 ? 256.0F : 1.0F;

HWY_INLINE Pair load_pair(const float* from) { return {hn::LoadU(f32, from), hn::LoadU(f32, from + lanes)}; }

HWY_INLINE void store_pair(const Pair& values, float* to) {
  hn::StoreU(values.low, f32, to);
  hn::StoreU(values.high, f32, to + lanes);
}

HWY_INLINE Pair splat_pair(float value) { return {hn::Set(f32, value), hn::Set(f32, value)}; }

HWY_INLINE Pair times(const Pair& a, const Pair& b) { return {hn::Mul(a.low, b.low), hn::Mul(a.high, b.high)}; }

HWY_INLINE Pair divided(const Pair& a, const Pair& b) { return {hn::Div(a.low, b.low), hn::Div(a.high, b.high)}; }

HWY_INLINE Pair plus(const Pair& a, const Pair& b) { return {hn::Add(a.low, b.low), hn::Add(a.high, b.high)}; }

/// `sum += a * b`.
HWY_INLINE void add_product(const Pair& a, const Pair& b, Pair& sum) {
  sum = {hn::MulAdd(a.low, b.low, sum.low), hn::MulAdd(a.high, b.high, sum.high)};
}

/// The upper, or the lower, 16 bits of each float.
HWY_INLINE Shorts upper_halves(const Pair& x) {
  return hn::ConcatOdd(i16, hn::BitCast(i16, x.high), hn::BitCast(i16, x.low));
}
HWY_INLINE Shorts lower_halves(const Pair& x) {
  return hn::ConcatEven(i16, hn::BitCast(i16, x.high), hn::BitCast(i16, x.low));
}

/// The bits of `|values|`. As integers they are ordered like the magnitudes, with NaN above infinity.
HWY_INLINE Ints magnitude_bits(Floats values) { return hn::And(hn::BitCast(i32, values), hn::Set(i32, 0x7FFFFFFF)); }

template <class Bits>
HWY_INLINE Floats from_float16(Bits bits) {
  const Floats values = hn::PromoteTo(f32, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), bits));
  if constexpr (lanes > 4 || HWY_ARCH_ARM_A64) return values;
  // Highway's emulation may read the top exponent as an ordinary one.
  const auto special = hn::Ge(hn::Abs(values), hn::Set(f32, 65536.0F));
  return hn::Or(values, hn::IfThenElseZero(special, hn::BitCast(f32, hn::Set(i32, 0x7F800000))));
}

HWY_INLINE Pair from_float16_pair(Shorts bits) {
  const hn::Half<ShortTag> half;
  if constexpr (lanes == 4) return {from_float16(hn::LowerHalf(half, bits)), from_float16(hn::UpperHalf(half, bits))};
  // The upper half goes through memory, because extracting it needs the same unit as the conversions.
  alignas(sizeof(Shorts)) std::array<std::int16_t, pair_lanes> stored;
  hn::Store(bits, i16, stored.data());
  asm("" : "+m"(stored));
  return {from_float16(hn::LowerHalf(half, bits)), from_float16(hn::Load(half, stored.data() + lanes))};
}

HWY_INLINE Shorts load_sign_extended(const std::byte* codes) {
  return hn::PromoteTo(i16,
                       hn::LoadU(hn::Rebind<std::int8_t, ShortTag>(), reinterpret_cast<const std::int8_t*>(codes)));
}

/// `pair_lanes` elements, divided by `decode_gain`.
template <DType Type>
HWY_INLINE Pair decode(const std::byte* from) {
  const hn::Half<ShortTag> half;
  const auto* words = reinterpret_cast<const std::int16_t*>(from);
  if constexpr (Type == DType::float32) {
    return load_pair(reinterpret_cast<const float*>(from));
  } else if constexpr (Type == DType::bfloat16) {
    return {hn::BitCast(f32, hn::ShiftLeft<16>(hn::PromoteTo(i32, hn::LoadU(half, words)))),
            hn::BitCast(f32, hn::ShiftLeft<16>(hn::PromoteTo(i32, hn::LoadU(half, words + lanes))))};
  } else if constexpr (Type == DType::float16) {
    return {from_float16(hn::LoadU(half, words)), from_float16(hn::LoadU(half, words + lanes))};
  } else if constexpr (Type == DType::int8) {
    const hn::Rebind<std::int8_t, IntTag> bytes;
    const auto* codes = reinterpret_cast<const std::int8_t*>(from);
    return {hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(bytes, codes))),
            hn::ConvertTo(f32, hn::PromoteTo(i32, hn::LoadU(bytes, codes + lanes)))};
  } else {
    Shorts bits = load_sign_extended(from);
    if constexpr (Type == DType::e5m2) {
      bits = hn::ShiftLeft<8>(bits);
    } else {
      // The shift leaves a copy of the sign in float16's top exponent bit, which must be 0, or 1 for a NaN. Adding one
      // to the code flips that copy only for a NaN, so an exclusive or gives both.
      bits = hn::ShiftLeft<7>(bits);
      bits = hn::Xor(bits, hn::And(hn::Add(bits, hn::Set(i16, 0x80)), hn::Set(i16, 0x4000)));
    }
    return from_float16_pair(bits);
  }
}

/// The first `count` elements, fewer than `pair_lanes`, and then zeros.
template <DType Type>
HWY_INLINE Pair decode_first(const std::byte* from, std::int64_t count) {
  std::array<std::byte, pair_bytes<Type>> padded{};
  std::memcpy(padded.data(), from, count * size_of(Type));
  return decode<Type>(padded.data());
}

/// What becomes of a value beyond the largest finite one.
enum class Overflow : std::uint8_t { to_special, saturate };

/// The codes of float16, e4m3 or e5m2, rounded to nearest even.
template <DType Type, Overflow Mode>
HWY_INLINE Ints small_float_codes(Floats values) {
  constexpr int bits = 8 * size_of(Type);
  constexpr int mantissa = Type == DType::e4m3 ? 3 : bits - 6;
  constexpr int dropped = 23 - mantissa;
  constexpr int rebias = (127 - (Type == DType::e4m3 ? 7 : 15)) << 23;
  constexpr int smallest_normal = rebias + (1 << 23);
  constexpr int nan = (1 << (bits - 1)) - 1;
  constexpr int first_special = Type == DType::e4m3 ? nan : 31 << mantissa;
  constexpr int limit = rebias + ((first_special - (Mode == Overflow::saturate ? 1 : 0)) << dropped);

  const Ints magnitude = magnitude_bits(values);
  const Ints clamped = hn::Min(magnitude, hn::Set(i32, limit));
  const Ints binade = hn::Max(hn::And(clamped, hn::Set(i32, 0x7F800000)), hn::Set(i32, smallest_normal));
  // The last place of `rounder` is one step of the narrow type, so the addition rounds, and leaves the count of steps
  // in the low bits. Subnormals need no case of their own.
  const Ints rounder = hn::Add(binade, hn::Set(i32, dropped << 23));
  const Ints sum = hn::BitCast(i32, hn::Add(hn::BitCast(f32, clamped), hn::BitCast(f32, rounder)));
  const Ints exponent = hn::ShiftRight<dropped>(hn::Sub(binade, hn::Set(i32, smallest_normal)));
  const Ints is_nan = hn::VecFromMask(i32, hn::Gt(magnitude, hn::Set(i32, 0x7F800000)));
  const Ints code = hn::And(hn::Or(hn::Add(sum, exponent), is_nan), hn::Set(i32, nan));
  return hn::Or(code, hn::AndNot(hn::Set(i32, nan), hn::ShiftRight<32 - bits>(hn::BitCast(i32, values))));
}

/// Values whose upper halves are those rounded to bfloat16.
HWY_INLINE Floats rounded_to_upper_half(Floats values) {
  const Ints bits = hn::BitCast(i32, values);
  const Ints odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(i32, 1));
  const Ints rounded = hn::Add(hn::Add(bits, hn::Set(i32, 0x7FFF)), odd);
  const auto is_nan = hn::RebindMask(i32, hn::IsNaN(values));
  return hn::BitCast(f32, hn::IfThenElse(is_nan, hn::Or(bits, hn::Set(i32, 0x400000)), rounded));
}

/// The codes of int8, float16, e4m3 or e5m2, sign-extended.
template <DType Type, Overflow Mode>
HWY_INLINE Ints codes_of(Floats values) {
  if constexpr (Type == DType::int8) {
    const Floats numbers = hn::IfThenZeroElse(hn::IsNaN(values), values);
    return hn::NearestInt(hn::Min(hn::Max(numbers, hn::Set(f32, -128)), hn::Set(f32, 127)));
  } else {
    return small_float_codes<Type, Mode>(values);
  }
}

/// Writes `pair_lanes` elements of a type narrower than float32.
template <DType Type, Overflow Mode>
HWY_INLINE void encode(const Pair& values, std::byte* to) {
  using Code = hwy::SignedFromSize<size_of(Type)>;
  auto* codes = reinterpret_cast<Code*>(to);
  if constexpr (Type == DType::bfloat16) {
    hn::StoreU(upper_halves({rounded_to_upper_half(values.low), rounded_to_upper_half(values.high)}), i16, codes);
  } else {
    const hn::Rebind<Code, IntTag> narrow;
    hn::StoreU(hn::DemoteTo(narrow, codes_of<Type, Mode>(values.low)), narrow, codes);
    hn::StoreU(hn::DemoteTo(narrow, codes_of<Type, Mode>(values.high)), narrow, codes + lanes);
  }
}

/// Writes the first `count` elements only.
template <DType Type, Overflow Mode>
HWY_INLINE void encode_first(const Pair& values, std::byte* to, std::int64_t count) {
  std::array<std::byte, pair_bytes<Type>> padded;
  encode<Type, Mode>(values, padded.data());
  std::memcpy(to, padded.data(), count * size_of(Type));
}

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
