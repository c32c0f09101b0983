#include "cpu/streaming.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>

#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/streaming.cpp"
#include <hwy/foreach_target.h>
// This must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

void stream_bytes_for_target(const std::uint8_t* from, std::uint8_t* to, std::size_t bytes) {
  constexpr std::size_t cache_line = 64;
  const hn::ScalableTag<std::uint8_t> tag;
  const std::size_t first = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % cache_line);
  const std::size_t end = bytes - (bytes - first) % cache_line;
  std::memcpy(to, from, first);
  for (std::size_t i = first; i < end; i += hn::Lanes(tag)) hn::Stream(hn::LoadU(tag, from + i), tag, to + i);
  std::memcpy(to + end, from + end, bytes - end);
  hwy::FlushStream();
}

}  // namespace
}  // namespace tessera::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {

HWY_EXPORT(stream_bytes_for_target);

bool bypassing_pays() {
#ifdef __x86_64__
  return !__builtin_cpu_is("intel") || !__builtin_cpu_supports("avx512f");
#else
  return true;
#endif
}

void stream_bytes(const void* from, void* to, std::int64_t bytes) {
  HWY_DYNAMIC_DISPATCH(stream_bytes_for_target)(static_cast<const std::uint8_t*>(from), static_cast<std::uint8_t*>(to),
                                                bytes);
}

}  // namespace tessera::detail::cpu
#endif
