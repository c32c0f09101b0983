// The instructions of src/cpu/bfloat16/avx512.cpp as plain loops, so that its kernels can be tested on any processor.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "cpu/bfloat16/pair_kernels.hpp"
#include "support/bfloat16_units.hpp"

#define TESSERA_PAIR_INLINE inline

namespace tessera::detail::cpu::imitated {
namespace {

// Not inlined, which keeps the kernels' unrolled loops quick to compile.
#define TESSERA_IMITATED [[gnu::noinline]]

struct Vector {
  std::array<std::uint32_t, 16> lanes;

  std::uint8_t* bytes() { return reinterpret_cast<std::uint8_t*>(lanes.data()); }
  const std::uint8_t* bytes() const { return reinterpret_cast<const std::uint8_t*>(lanes.data()); }
  float operator[](int lane) const { return std::bit_cast<float>(lanes[lane]); }
};

template <class Function>
Vector of_floats(const Function& function) {
  Vector out;
  for (int i = 0; i < 16; ++i) out.lanes[i] = std::bit_cast<std::uint32_t>(function(i));
  return out;
}

template <class Function>
Vector of_bytes(const Function& function) {
  Vector out;
  for (int i = 0; i < 64; ++i) out.bytes()[i] = static_cast<std::uint8_t>(function(i));
  return out;
}

/// The other bytes are zero, and their memory is not touched.
TESSERA_IMITATED Vector load_first(const void* from, std::int64_t bytes) {
  Vector out{};
  if (bytes > 0) std::memcpy(out.bytes(), from, std::min<std::int64_t>(bytes, 64));
  return out;
}
TESSERA_IMITATED void store_first(const Vector& x, void* to, std::int64_t bytes) {
  if (bytes > 0) std::memcpy(to, x.bytes(), std::min<std::int64_t>(bytes, 64));
}
Vector load(const void* from) { return load_first(from, 64); }
void store(const Vector& x, void* to) { store_first(x, to, 64); }
TESSERA_IMITATED void stream(const Vector& x, void* to) {
  if (reinterpret_cast<std::uintptr_t>(to) % 64 != 0) std::abort();  // The instruction would fault.
  store(x, to);
}
TESSERA_IMITATED Vector zeros() { return {}; }
TESSERA_IMITATED Vector splat(const float* from) {
  Vector out;
  std::memcpy(out.lanes.data(), from, sizeof(float));
  out.lanes.fill(std::uint32_t{out.lanes[0]});
  return out;
}

TESSERA_IMITATED Vector times(const Vector& a, const Vector& b) {
  return of_floats([&](int i) { return a[i] * b[i]; });
}
TESSERA_IMITATED Vector multiply_add(const Vector& a, const Vector& b, const Vector& c) {
  return of_floats([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

/// Adds the products of each lane's upper halves, and then of its lower ones. Products of bfloat16 values are exact.
/// Unlike the instruction, it keeps subnormals.
TESSERA_IMITATED __attribute__((no_sanitize("address", "undefined"))) Vector add_dots(const Vector& a, const Vector& b,
                                                                                      const Vector& sums) {
  using Bits = std::uint32_t __attribute__((vector_size(64), aligned(4), may_alias));
  using Floats = float __attribute__((vector_size(64), aligned(4), may_alias));
  const Bits x = *reinterpret_cast<const Bits*>(&a), y = *reinterpret_cast<const Bits*>(&b);
  Vector out;
  *reinterpret_cast<Floats*>(&out) = *reinterpret_cast<const Floats*>(&sums) +
                                     Floats(x & 0xFFFF0000U) * Floats(y & 0xFFFF0000U) +
                                     Floats(x << 16) * Floats(y << 16);
  return out;
}

/// The lanes of `first` and then those of `second`, rounded to nearest even.
TESSERA_IMITATED Vector to_bfloat16(const Vector& first, const Vector& second) {
  std::array<bfloat16, 32> narrow;
  for (int i = 0; i < 32; ++i) narrow[i] = bfloat16(i < 16 ? first[i] : second[i - 16]);
  return load(narrow.data());
}

/// The low seven bits of each index choose a byte of `first` and then `second`.
TESSERA_IMITATED Vector look_up(const Vector& indices, const Vector& first, const Vector& second) {
  return of_bytes(
      [&](int i) { return ((indices.bytes()[i] & 64) == 0 ? first : second).bytes()[indices.bytes()[i] & 63]; });
}
TESSERA_IMITATED Vector with_signs_of(const Vector& codes, const Vector& bytes) {
  return of_bytes([&](int i) { return (codes.bytes()[i] & 0x80) | bytes.bytes()[i]; });
}

/// In each block of 16 bytes, elements of `a` and `b` in turns, from the lower or the upper half of that block.
template <int Bytes, bool Upper>
TESSERA_IMITATED Vector interleave(const Vector& a, const Vector& b) {
  return of_bytes([&](int i) {
    const int element = i % 16 / Bytes;
    return (element % 2 == 0 ? a : b).bytes()[i / 16 * 16 + (Upper ? 8 : 0) + element / 2 * Bytes + i % Bytes];
  });
}
/// The two even, or odd, blocks of `a`, and then those of `b`.
template <bool Odd>
TESSERA_IMITATED Vector alternate_blocks(const Vector& a, const Vector& b) {
  return of_floats([&](int i) { return (i < 8 ? a : b).lanes[i % 8 / 4 * 8 + (Odd ? 4 : 0) + i % 4]; });
}

#include "cpu/bfloat16/pack-inl.hpp"
#include "cpu/bfloat16/tile-inl.hpp"

}  // namespace
}  // namespace tessera::detail::cpu::imitated

const tessera::detail::cpu::PairKernels& tessera::test::imitated_pair_kernels() {
  using namespace detail::cpu::imitated;
  static constexpr detail::cpu::PairKernels kernels{pack_rows, pack_panel, multiply, add_scaled_sums};
  return kernels;
}
