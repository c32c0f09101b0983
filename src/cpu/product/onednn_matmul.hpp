#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace tessera::detail::cpu::product {

/// oneDNN's plan of a product, for the descriptions of a, b and the output. oneDNN 2 first describes the operation in a
/// type of its own, which oneDNN 3 lacks.
template <class Matmul = dnnl::matmul, class... Descriptions>
typename Matmul::primitive_desc onednn_matmul(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                                              const Descriptions&... matrices) {
  if constexpr (requires { typename Matmul::desc; }) {
    return {typename Matmul::desc(matrices...), attributes, engine};
  } else {
    return {engine, matrices..., attributes};
  }
}

}  // namespace tessera::detail::cpu::product
