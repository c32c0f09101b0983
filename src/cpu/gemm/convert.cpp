#include "cpu/convert.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/gemm/convert.cpp"
#include <hwy/foreach_target.h>

#include "cpu/gemm/codec-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::gemm::HWY_NAMESPACE {
namespace {

/// The prefetch distance. Callers read memory run by run and compute in between, when the next runs should arrive.
constexpr std::int64_t bytes_ahead = 4096;

template <DType Type>
HWY_INLINE Pair with_gain(const Pair& decoded) {
  return decode_gain<Type> == 1 ? decoded : times(decoded, splat_pair(decode_gain<Type>));
}

template <DType Type>
void widen_from(const std::byte* from, float* to, std::int64_t count) {
  for (; count >= pair_lanes; count -= pair_lanes, from += pair_bytes<Type>, to += pair_lanes) {
    __builtin_prefetch(from + bytes_ahead, 0, 2);
    store_pair(with_gain<Type>(decode<Type>(from)), to);
  }
  if (count == 0) return;
  std::array<float, pair_lanes> last;
  store_pair(with_gain<Type>(decode_first<Type>(from, count)), last.data());
  std::copy_n(last.data(), count, to);
}

template <DType Type>
void narrow_to(const float* from, std::byte* to, std::int64_t count) {
  for (; count >= pair_lanes; count -= pair_lanes, from += pair_lanes, to += pair_bytes<Type>) {
    __builtin_prefetch(to + bytes_ahead, 0, 2);
    encode<Type, Overflow::to_special>(load_pair(from), to);
  }
  if (count == 0) return;
  const Pair last = decode_first<DType::float32>(reinterpret_cast<const std::byte*>(from), count);
  encode_first<Type, Overflow::to_special>(last, to, count);
}

/// Rounds toward zero. What a plain cast leaves undefined saturates, and a NaN gives 0.
template <class Integer>
Integer truncated(float value) {
  using Limits = std::numeric_limits<Integer>;
  return std::isnan(value) ? 0 : static_cast<Integer>(std::clamp<double>(value, Limits::min(), Limits::max()));
}

void widen_run(const std::byte* from, DType dtype, float* to, std::int64_t count) {
  switch (dtype) {
    case DType::float32: std::memmove(to, from, count * sizeof(float)); break;
    case DType::bfloat16: widen_from<DType::bfloat16>(from, to, count); break;
    case DType::float16: widen_from<DType::float16>(from, to, count); break;
    case DType::e4m3: widen_from<DType::e4m3>(from, to, count); break;
    case DType::e5m2: widen_from<DType::e5m2>(from, to, count); break;
    case DType::int8: widen_from<DType::int8>(from, to, count); break;
    case DType::int32:
      for (std::int64_t i = 0; i < count; ++i)
        to[i] = static_cast<float>(reinterpret_cast<const std::int32_t*>(from)[i]);
  }
}

void narrow_run(const float* from, std::byte* to, DType dtype, std::int64_t count) {
  switch (dtype) {
    case DType::float32: std::memmove(to, from, count * sizeof(float)); break;
    case DType::bfloat16: narrow_to<DType::bfloat16>(from, to, count); break;
    case DType::float16: narrow_to<DType::float16>(from, to, count); break;
    case DType::e4m3: narrow_to<DType::e4m3>(from, to, count); break;
    case DType::e5m2: narrow_to<DType::e5m2>(from, to, count); break;
    case DType::int32:
      for (std::int64_t i = 0; i < count; ++i)
        reinterpret_cast<std::int32_t*>(to)[i] = truncated<std::int32_t>(from[i]);
      break;
    case DType::int8:
      for (std::int64_t i = 0; i < count; ++i) reinterpret_cast<std::int8_t*>(to)[i] = truncated<std::int8_t>(from[i]);
  }
}

}  // namespace
}  // namespace tessera::detail::cpu::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {
namespace gemm {
HWY_EXPORT(widen_run);
HWY_EXPORT(narrow_run);
}  // namespace gemm

void widen(const void* from, DType dtype, float* to, std::int64_t count) {
  using namespace gemm;
  if (count > 0) HWY_DYNAMIC_DISPATCH(widen_run)(static_cast<const std::byte*>(from), dtype, to, count);
}

void narrow(const float* from, void* to, DType dtype, std::int64_t count) {
  using namespace gemm;
  if (count > 0) HWY_DYNAMIC_DISPATCH(narrow_run)(from, static_cast<std::byte*>(to), dtype, count);
}

}  // namespace tessera::detail::cpu
#endif
