// The cheapest way to widen weights that are used once. Compiled once for each Highway target.

#if defined(TESSERA_PRODUCT_QUAD_READER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_QUAD_READER_INL
#undef TESSERA_PRODUCT_QUAD_READER_INL
#else
#define TESSERA_PRODUCT_QUAD_READER_INL
#endif
#include "cpu/gemm/codec-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

/// What one whole vector of fp8 codes widens to.
struct Quad {
  Pair first, second;
};
inline constexpr std::int64_t quad_lanes = 2 * pair_lanes;

/// The result of `QuadReader::read_tiny` must be multiplied by 2 to this power.
inline constexpr int tiny_exponent = 120;

/// Whether to use `QuadReader::read_tiny`. Zen 3 to 5 multiply subnormals at full speed, and convert float16 slowly.
HWY_INLINE bool tiny_values_pay() {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  constexpr unsigned subnormals_are_zero = _MM_DENORMALS_ZERO_MASK;  // As in programs linked with -ffast-math.
  const bool zen = __builtin_cpu_is("amdfam19h") || (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f"));
  return zen && (_mm_getcsr() & subnormals_are_zero) == 0;
#else
  return false;
#endif
}

/// Like `decode`, but an e4m3 NaN comes out finite and is only noted, which takes fewer instructions.
template <DType Type>
class QuadReader {
 public:
  HWY_INLINE QuadReader() : largest_signed_(hn::Zero(i8)), largest_unsigned_(hn::Zero(u8)) {}

  HWY_INLINE Quad read(const std::byte* from) {
    if constexpr (size_of(Type) > 1) {
      return {decode<Type>(from), decode<Type>(from + pair_bytes<Type>)};
    } else if constexpr (lanes == 8) {
      return read_within_blocks(from);
    } else {
      check(load(from));
      return {from_codes(from), from_codes(from + pair_lanes)};
    }
  }

  /// The even elements and then the odd ones, which for fp8 takes no shuffle at all.
  HWY_INLINE Quad read_split(const std::byte* from) {
    static_assert(size_of(Type) == 1);
    const Bytes codes = load(from);
    check(codes);
    const Shorts both = hn::BitCast(i16, codes);
    return {from_high_bytes(hn::ShiftLeft<8>(both)), from_high_bytes(both)};
  }

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  /// Every fourth element, four times. An e4m3 code's bits become the lowest of a float32's exponent and the highest of
  /// its mantissa, so subnormal codes are subnormal floats.
  HWY_INLINE Quad read_tiny(const std::byte* from) {
    const Bytes codes = load(from);
    check(codes);
#if HWY_TARGET == HWY_AVX2
    const Ints even{_mm256_maddubs_epi16(hn::Set(i16, 16).raw, codes.raw)};
#else
    const Ints even{_mm512_maddubs_epi16(hn::Set(i16, 16).raw, codes.raw)};
#endif
    const Ints odd = hn::BitCast(i32, hn::ShiftRight<4>(hn::BitCast(i16, codes)));
    const auto upper = [](Ints bits) HWY_ATTR { return hn::BitCast(f32, hn::AndNot(hn::Set(i32, 0x780FFFFF), bits)); };
    return {Pair{upper(hn::ShiftLeft<16>(even)), upper(hn::ShiftLeft<16>(odd))}, Pair{upper(even), upper(odd)}};
  }
#endif

  /// Whether any value so far should have been a NaN and was not.
  HWY_INLINE bool missed_nan() const {
    return !hn::AllFalse(i8, hn::Eq(largest_signed_, hn::Set(i8, 0x7F))) ||
           !hn::AllFalse(u8, hn::Eq(largest_unsigned_, hn::Set(u8, 0xFF)));
  }

 private:
  static constexpr hn::ScalableTag<std::int8_t> i8{};
  static constexpr hn::ScalableTag<std::uint8_t> u8{};

  using Bytes = hn::Vec<hn::ScalableTag<std::int8_t>>;

  static HWY_INLINE Bytes load(const std::byte* from) {
    return hn::LoadU(i8, reinterpret_cast<const std::int8_t*>(from));
  }

  HWY_INLINE void check(Bytes codes) {
    if constexpr (Type == DType::e4m3) {
      largest_signed_ = hn::Max(largest_signed_, codes);
      largest_unsigned_ = hn::Max(largest_unsigned_, hn::BitCast(u8, codes));
    }
  }

  /// With AVX2, conversions queue for the unit that crosses 128-bit blocks, so these shuffles stay within them.
  HWY_INLINE Quad read_within_blocks(const std::byte* from) {
    Bytes low = hn::Zero(i8);
    Bytes high = load(from);
    if constexpr (Type == DType::e4m3) {
      low = hn::And(high, hn::Set(i8, 0x7F));
      high = hn::VecFromMask(i8, hn::Gt(hn::Zero(i8), high));
      largest_signed_ = hn::Max(largest_signed_, low);
    }
    constexpr int shift = Type == DType::e4m3 ? 7 : 0;
    Pair first = from_float16_pair(hn::ShiftLeft<shift>(hn::BitCast(i16, hn::InterleaveLower(i8, low, high))));
    Pair second = from_float16_pair(hn::ShiftLeft<shift>(hn::BitCast(i16, hn::InterleaveUpper(i8, low, high))));
    return {Pair{first.low, second.low}, Pair{first.high, second.high}};
  }

  // Both shift an e4m3 code to its place in a float16, and clear the copy of the sign that this leaves.
  static HWY_INLINE Pair from_high_bytes(Shorts bits) {
    return from_float16_pair(Type == DType::e5m2 ? hn::AndNot(hn::Set(i16, 0xFF), bits)
                                                 : hn::AndNot(hn::Set(i16, 0x407F), hn::ShiftRight<1>(bits)));
  }
  static HWY_INLINE Pair from_codes(const std::byte* codes) {
    const Shorts bits = load_sign_extended(codes);
    return from_float16_pair(Type == DType::e5m2 ? hn::ShiftLeft<8>(bits)
                                                 : hn::AndNot(hn::Set(i16, 0x4000), hn::ShiftLeft<7>(bits)));
  }

  Bytes largest_signed_;
  hn::Vec<hn::ScalableTag<std::uint8_t>> largest_unsigned_;
};

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
