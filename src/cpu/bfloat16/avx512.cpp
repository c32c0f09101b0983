// The pair kernels on AVX-512 BF16. Highway 1.0 has neither its dot product nor VBMI's byte tables.

#include "cpu/bfloat16/pair_kernels.hpp"

#ifdef __x86_64__

#include <hwy/base.h>
#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <utility>

// GCC 12 warns of the deliberately undefined vectors in its own intrinsics.
HWY_DIAGNOSTICS_OFF(disable : 4701, ignored "-Wuninitialized")
#ifndef __clang__
HWY_DIAGNOSTICS_OFF(disable : 4701, ignored "-Wmaybe-uninitialized")
#endif

HWY_PUSH_ATTRIBUTES("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512bf16,bmi2")
#define TESSERA_PAIR_INLINE [[gnu::always_inline]] inline

namespace tessera::detail::cpu::avx512 {
namespace {

using Vector = __m512;

TESSERA_PAIR_INLINE __m512i bits(Vector x) { return _mm512_castps_si512(x); }
TESSERA_PAIR_INLINE Vector from_bits(__m512i x) { return _mm512_castsi512_ps(x); }
TESSERA_PAIR_INLINE __mmask64 first_bytes(std::int64_t count) {
  return _bzhi_u64(~std::uint64_t{0}, std::clamp<std::int64_t>(count, 0, 64));
}

TESSERA_PAIR_INLINE Vector zeros() { return _mm512_setzero_ps(); }
TESSERA_PAIR_INLINE Vector splat(const float* from) { return _mm512_set1_ps(*from); }
TESSERA_PAIR_INLINE Vector load(const void* from) { return _mm512_loadu_ps(from); }
TESSERA_PAIR_INLINE void store(Vector x, void* to) { _mm512_storeu_ps(to, x); }
TESSERA_PAIR_INLINE void stream(Vector x, void* to) { _mm512_stream_ps(static_cast<float*>(to), x); }
TESSERA_PAIR_INLINE Vector load_first(const void* from, std::int64_t bytes) {
  return from_bits(_mm512_maskz_loadu_epi8(first_bytes(bytes), from));
}
TESSERA_PAIR_INLINE void store_first(Vector x, void* to, std::int64_t bytes) {
  _mm512_mask_storeu_epi8(to, first_bytes(bytes), bits(x));
}

TESSERA_PAIR_INLINE Vector times(Vector a, Vector b) { return _mm512_mul_ps(a, b); }
TESSERA_PAIR_INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
TESSERA_PAIR_INLINE Vector add_dots(Vector a, Vector b, Vector sums) {
  return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}
TESSERA_PAIR_INLINE Vector to_bfloat16(Vector first, Vector second) {
  return reinterpret_cast<Vector>(_mm512_cvtne2ps_pbh(second, first));
}

TESSERA_PAIR_INLINE Vector look_up(Vector indices, Vector first, Vector second) {
  return from_bits(_mm512_permutex2var_epi8(bits(first), bits(indices), bits(second)));
}
TESSERA_PAIR_INLINE Vector with_signs_of(Vector codes, Vector bytes) {
  constexpr int first_and_second_or_third = 0xEA;
  return from_bits(
      _mm512_ternarylogic_epi32(bits(codes), _mm512_set1_epi8(-128), bits(bytes), first_and_second_or_third));
}
template <int Bytes, bool Upper>
TESSERA_PAIR_INLINE Vector interleave(Vector a, Vector b) {
  const __m512i x = bits(a), y = bits(b);
  if constexpr (Bytes == 1) return from_bits(Upper ? _mm512_unpackhi_epi8(x, y) : _mm512_unpacklo_epi8(x, y));
  if constexpr (Bytes == 4) return from_bits(Upper ? _mm512_unpackhi_epi32(x, y) : _mm512_unpacklo_epi32(x, y));
  return from_bits(Upper ? _mm512_unpackhi_epi64(x, y) : _mm512_unpacklo_epi64(x, y));
}
template <bool Odd>
TESSERA_PAIR_INLINE Vector alternate_blocks(Vector a, Vector b) {
  return _mm512_shuffle_f32x4(a, b, Odd ? 0xDD : 0x88);
}

#include "cpu/bfloat16/pack-inl.hpp"
#include "cpu/bfloat16/tile-inl.hpp"

}  // namespace
}  // namespace tessera::detail::cpu::avx512

HWY_POP_ATTRIBUTES
#endif

namespace tessera::detail::cpu {

const PairKernels* avx512_pair_kernels() {
#ifdef __x86_64__
  static constexpr PairKernels kernels{avx512::pack_rows, avx512::pack_panel, avx512::multiply,
                                       avx512::add_scaled_sums};
  if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi")) return &kernels;
#endif
  return nullptr;
}

}  // namespace tessera::detail::cpu
