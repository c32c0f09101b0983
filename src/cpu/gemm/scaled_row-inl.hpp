// How the passes of quantization read a row. Compiled once for each Highway target.

#if defined(TESSERA_PRODUCT_SCALED_ROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_PRODUCT_SCALED_ROW_INL
#undef TESSERA_PRODUCT_SCALED_ROW_INL
#else
#define TESSERA_PRODUCT_SCALED_ROW_INL
#endif

#include "cpu/gemm/scale_line-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {

/// Rows are taken this many columns at a time, so that their spread scales stay in the first-level cache.
inline constexpr std::int64_t strip_columns = 2048;

/// A row of a strip of x, with its multipliers if it is `Scaled`.
template <DType Type, bool Scaled = true>
struct ScaledRow {
  const std::byte* values;
  Factors factors;

  HWY_INLINE Pair at(std::int64_t j) const {
    Pair stored = decode<Type>(values + j * size_of(Type));
    return Scaled ? times(stored, factors.at(j)) : stored;
  }

  /// `count` elements from `j`, and then zeros.
  HWY_INLINE Pair first_at(std::int64_t j, std::int64_t count) const {
    const Pair product = times(decode_first<Type>(values + j * size_of(Type), count), factors.at(j));
    return {hn::IfThenElseZero(hn::FirstN(f32, count), product.low),
            hn::IfThenElseZero(hn::FirstN(f32, std::max<std::int64_t>(count - lanes, 0)), product.high)};
  }
};

}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
