// fp8 codes for quotients that their range holds. With no NaN and nothing to saturate, that takes a fraction of the
// instructions of `small_float_codes`. Compiled once for each Highway target.

#if defined(TESSERA_PRODUCT_FP8_ENCODER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_FP8_ENCODER_INL
#undef TESSERA_PRODUCT_FP8_ENCODER_INL
#else
#define TESSERA_PRODUCT_FP8_ENCODER_INL
#endif

#include <bit>

#include "cpu/gemm/scaled_row-inl.hpp"
#include "runtime/code_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

/// Encodes two pairs at a time, and notes whether its quotients were in range.
template <DType Code>
class InRangeEncoder {
 public:
  static constexpr std::int64_t width = 2 * pair_lanes;

  HWY_INLINE InRangeEncoder()
      : largest_(hn::Zero(u32)),
        to_both_places_(hn::Set(u32, (1 << 23) + (1 << mantissa))),
        pending_{splat_pair(0), splat_pair(0), hn::Zero(i8), nullptr} {
#if HWY_ARCH_X86
    asm("" : "+v"(to_both_places_.raw));  // g++ would spell the multiplication as three slower instructions.
#endif
  }

  /// The elements of `row` from `j`, divided by `first` and then by `second`. They are written by the next call or by
  /// `flush`, so that their rounding does not wait for their division.
  template <DType Type, bool Scaled>
  HWY_INLINE void encode(ScaledRow<Type, Scaled> row, std::int64_t j, const Pair& first, const Pair& second,
                         std::byte* to) {
    // g++ keeps constant aggregates of vectors in memory.
    Quotients low = quotients_of(row, j, first), high = quotients_of(row, j + pair_lanes, second);
    flush();
    pending_ = {low.sizes, high.sizes, packed(low.signs, high.signs), to};
  }

  HWY_INLINE void flush() {
    if (HWY_UNLIKELY(pending_.to == nullptr)) return;
    const Bytes codes = packed(codes_of(pending_.low), codes_of(pending_.high));
    if (HWY_UNLIKELY(!hn::AllFalse(i8, hn::Eq(codes, hn::Zero(i8))))) {
      const Bytes sizes = packed(upper_halves(pending_.low), upper_halves(pending_.high));
      underflowed_ += hn::CountTrue(i8, hn::AndNot(hn::Eq(sizes, hn::Zero(i8)), hn::Eq(codes, hn::Zero(i8))));
    }
    const Bytes with_signs = hn::OrAnd(codes, pending_.signs, hn::Set(i8, -128));
    hn::StoreU(in_order(with_signs), i8, reinterpret_cast<std::int8_t*>(pending_.to));
  }

  /// A negative factor or divisor counts as out of range too.
  HWY_INLINE bool all_in_range() const {
    return hn::GetLane(hn::MaxOfLanes(u32, largest_)) <= std::bit_cast<std::uint32_t>(saturation_bound(Code));
  }
  HWY_INLINE std::int64_t underflowed() const { return underflowed_; }

 private:
  static constexpr hn::ScalableTag<std::uint32_t> u32{};
  static constexpr hn::ScalableTag<std::int8_t> i8{};
  using Bytes = hn::Vec<hn::ScalableTag<std::int8_t>>;

  static constexpr int mantissa = Code == DType::e4m3 ? 3 : 2;
  /// The exponent of the smallest normal code, with float32's bias.
  static constexpr int least_exponent = 128 - (Code == DType::e4m3 ? 7 : 15);

  struct Quotients {
    Pair sizes;
    Shorts signs;
  };
  struct Pending {
    Pair low, high;
    Bytes signs;
    std::byte* to;
  };

  /// The low 16 bits are the code of `size`, plus `least_exponent << mantissa`.
  HWY_INLINE Floats rounded(Floats size) {
    const auto normal = hn::Max(hn::BitCast(u32, size), hn::Set(u32, least_exponent << 23));
    largest_ = hn::Max(largest_, normal);
    // The last place of the addend is one step of the code's binade, so the sum rounds, and counts the steps. The
    // addend's own low bits hold the code's exponent.
    const auto exponent_twice = hn::Mul(hn::ShiftRight<23>(normal), to_both_places_);
    return hn::MulAdd(hn::BitCast(f32, exponent_twice), hn::Set(f32, 1 << (23 - mantissa)), size);
  }

  template <DType Type, bool Scaled>
  static HWY_INLINE Quotients quotients_of(ScaledRow<Type, Scaled> row, std::int64_t j, const Pair& divisors) {
    const std::byte* from = row.values + j * size_of(Type);
    Pair values = decode<Type>(from);
    const Shorts signs =
        Type == DType::bfloat16 ? hn::LoadU(i16, reinterpret_cast<const std::int16_t*>(from)) : upper_halves(values);
    Pair sizes{hn::Abs(values.low), hn::Abs(values.high)};
#if HWY_TARGET == HWY_AVX3
    if constexpr (Type == DType::bfloat16) {  // Half as many instructions.
      const __m512i narrow = hn::And(signs, hn::Set(i16, 0x7FFF)).raw;
      const auto spread = [narrow](int first) HWY_ATTR {
        return hn::BitCast(
            f32, Ints{_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, hn::ShiftLeft<16>(hn::Iota(i32, first)).raw, narrow)});
      };
      sizes = {spread(0), spread(lanes)};
    }
#endif
    if constexpr (Scaled) sizes = times(sizes, row.factors.at(j));
    return {divided(sizes, divisors), signs};
  }

  HWY_INLINE Shorts codes_of(const Pair& sizes) {
    return hn::Sub(lower_halves({rounded(sizes.low), rounded(sizes.high)}), hn::Set(i16, least_exponent << mantissa));
  }

  /// Both vectors' lanes as bytes, with saturation. `in_order` puts those of `first` first.
  static HWY_INLINE Bytes packed(Shorts first, Shorts second) {
#if HWY_TARGET == HWY_AVX3
    return {_mm512_packs_epi16(first.raw, second.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_packs_epi16(first.raw, second.raw)};
#else
    const hn::Half<hn::ScalableTag<std::int8_t>> half;
    return hn::Combine(i8, hn::DemoteTo(half, second), hn::DemoteTo(half, first));
#endif
  }
  static HWY_INLINE Bytes in_order(Bytes bytes) {
#if HWY_TARGET == HWY_AVX3
    return {_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), bytes.raw)};
#elif HWY_TARGET == HWY_AVX2
    return {_mm256_permute4x64_epi64(bytes.raw, 0xD8)};
#else
    return bytes;
#endif
  }

  hn::Vec<hn::ScalableTag<std::uint32_t>> largest_, to_both_places_;
  Pending pending_;
  std::int64_t underflowed_ = 0;
};

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
