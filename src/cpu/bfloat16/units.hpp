#pragma once
// Which of the processor's bfloat16 instructions a device multiplies with.

#include <cstdint>
#include <memory>

namespace tessera::detail::cpu {

struct PairKernels;
class GemmLibrary;

/// Without either member, all arithmetic is float32.
struct Bfloat16Units {
  const PairKernels* kernels = nullptr;
  /// If set, it multiplies what `kernels` pack, in place of `kernels->multiply`.
  std::shared_ptr<GemmLibrary> library{};
  /// The fewest multiplications for which attention and the delta rule call the library. A call's fixed cost is about
  /// what so many take in float32.
  std::int64_t least_library_work = 1 << 18;
};

/// What the choice of units depends on.
struct Processor {
  bool avx512_bf16 = false;
  bool amx = false;
  bool amd = false;
};

enum class Arithmetic { float32, avx512_bf16, onednn };

/// The fastest way to multiply bfloat16 on `processor`.
constexpr Arithmetic fastest_arithmetic(const Processor& processor) {
  if (!processor.avx512_bf16) return Arithmetic::float32;
  if (processor.amx) return Arithmetic::onednn;
  // Zen 4 and 5 run AVX-512 BF16 at twice their float32 rate, and Sapphire Rapids at half of it.
  return processor.amd ? Arithmetic::avx512_bf16 : Arithmetic::float32;
}

/// The units that `TESSERA_CPU_ARITHMETIC` names, or else the fastest. Throws `InputError` if the processor lacks them.
Bfloat16Units chosen_bfloat16_units();

}  // namespace tessera::detail::cpu
