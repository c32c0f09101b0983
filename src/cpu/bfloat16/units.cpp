#include "cpu/bfloat16/units.hpp"

#include "cpu/bfloat16/gemm_library.hpp"
#include "cpu/bfloat16/pair_kernels.hpp"
#include "cpu/gemm/onednn_matmul.hpp"
#include "runtime/environment.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail::cpu {
namespace {

using gemm::onednn_may_use;

Processor this_processor() {
  Processor processor{.avx512_bf16 = avx512_pair_kernels() != nullptr && onednn_may_use(dnnl_cpu_isa_avx512_core_bf16),
                      .amx = onednn_may_use(dnnl_cpu_isa_avx512_core_amx)};
#ifdef __x86_64__
  processor.amd = __builtin_cpu_is("amd");
#endif
  return processor;
}

Arithmetic chosen_arithmetic() {
  constexpr const char* variable = "TESSERA_CPU_ARITHMETIC";
  const Processor processor = this_processor();
  const auto name = process_environment(variable);
  if (!name) return fastest_arithmetic(processor);
  if (name == "float32") return Arithmetic::float32;
  if (name != "avx512_bf16" && name != "onednn") refuse(variable, "'{}' is not float32, avx512_bf16 or onednn", *name);
  if (!processor.avx512_bf16) refuse(variable, "{} needs AVX-512 BF16 and VBMI, which this processor lacks", *name);
  return name == "onednn" ? Arithmetic::onednn : Arithmetic::avx512_bf16;
}

}  // namespace

Bfloat16Units chosen_bfloat16_units() {
  const Arithmetic arithmetic = chosen_arithmetic();
  if (arithmetic == Arithmetic::float32) return {};
  return {avx512_pair_kernels(), arithmetic == Arithmetic::onednn ? make_onednn_library() : nullptr};
}

}  // namespace tessera::detail::cpu
