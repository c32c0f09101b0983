#pragma once
// Element types (dtypes): float32, bf16, fp16, fp8 and integers, as run-time values and as C++ types.

#include <bit>
#include <concepts>
#include <cstdint>
#include <string_view>

namespace tessera {

/// An element type.
enum class DType : std::uint8_t {
  float32,   ///< `float`.
  bfloat16,  ///< 8 bits of exponent and 7 of fraction.
  float16,   ///< IEEE half precision. Files may hold it, but tensors do not compute in it.
  e4m3,      ///< fp8 codes up to 448: the variant without infinities, e4m3fn.
  e5m2,      ///< fp8 codes up to 57344, with one bit less of precision.
  int32,     ///< Ids, choices and counts.
  int8,      ///< Integer codes.
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::e4m3:
    case DType::e5m2:
    case DType::int8: return 1;
    case DType::bfloat16:
    case DType::float16: return 2;
    default: return 4;
  }
}

/// The code that the end of a symmetric range maps to, in e4m3, e5m2 or int8: `scale = amax / code_bound`.
constexpr float code_bound(DType codes) {
  return codes == DType::e4m3 ? 448.0F : codes == DType::e5m2 ? 57344.0F : 127.5F;
}

/// The enumerator's name, such as "bfloat16".
std::string_view to_string(DType dtype);

/// The upper 16 bits of a float. It is a storage type: arithmetic is done in float.
struct bfloat16 {
  std::uint16_t bits = 0;  ///< A sign, 8 bits of exponent and 7 of fraction.

  constexpr bfloat16() = default;

  /// Rounds to nearest, ties to even.
  constexpr explicit bfloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    bits = static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7FFFU + ((wide >> 16) & 1U)) >> 16);
  }

  /// Widens to float, which is exact.
  constexpr explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

/// A type that tensors compute in.
template <class T>
concept Real = std::same_as<T, float> || std::same_as<T, bfloat16>;

/// A type that a tensor can hold.
template <class T>
concept Element = Real<T> || std::same_as<T, std::int32_t>;

/// The run-time name of `T`.
template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>      ? DType::float32
                                  : std::same_as<T, bfloat16> ? DType::bfloat16
                                                              : DType::int32;

}  // namespace tessera
