#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace tessera::detail::cpu::gemm {

/// Whether oneDNN may use `instructions`. It knows whether the system allows AMX, and heeds `ONEDNN_MAX_CPU_ISA`.
inline bool onednn_may_use(dnnl_cpu_isa_t instructions) {
  const auto wanted = static_cast<unsigned>(instructions);  // A set's bits include those of the sets that it extends.
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & wanted) == wanted;
}

/// oneDNN's matmul descriptor, from the descriptions of a, b and the output. oneDNN 2 first describes the operation in
/// a type of its own, which oneDNN 3 lacks.
template <class Matmul = dnnl::matmul, class... Descriptions>
typename Matmul::primitive_desc onednn_matmul(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                                              const Descriptions&... matrices) {
  if constexpr (requires { typename Matmul::desc; }) {
    return {typename Matmul::desc(matrices...), attributes, engine};
  } else {
    return {engine, matrices..., attributes};
  }
}

}  // namespace tessera::detail::cpu::gemm
