// bfloat16 products through oneDNN, where the processor has instructions for them.

#include "cpu/product/bfloat16_units.hpp"

#include "cpu/product/onednn_matmul.hpp"

namespace tessera::detail::cpu::product {
namespace {

/// With fewer rows, reading b is the cost, and oneDNN would first copy it into its own order.
constexpr std::int64_t least_bfloat16_rows = 17;

dnnl::memory described(const Operand& operand, const dnnl::engine& engine) {
  const std::int64_t size = size_of(operand.dtype);
  const auto type = operand.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  return {{{operand.rows, operand.columns}, type, {operand.row_bytes / size, operand.column_bytes / size}},
          engine,
          operand.data};
}

bool without_overlap(const Operand& operand) {
  const Operand stored = operand.row_major() ? operand : operand.transposed();
  return stored.rows > 1 && stored.columns > 1 && stored.row_bytes >= stored.columns * stored.column_bytes;
}

}  // namespace

bool has_bfloat16_units() {
  // Each instruction set's bits include those of the sets that it extends, AMX's too.
  constexpr auto wanted = static_cast<unsigned>(dnnl_cpu_isa_avx512_core_bf16);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & wanted) == wanted;
}

bool suits_bfloat16_units(const Product& product) {
  const auto plain = [](const Operand& x) { return x.dtype == DType::bfloat16 && !x.scaled() && without_overlap(x); };
  return plain(product.a) && plain(product.b) && without_overlap(product.out) &&
         product.out.rows >= least_bfloat16_rows;
}

bool multiply_with_bfloat16_units(const Product& product) {
  try {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const dnnl::memory a = described(product.a, engine), b = described(product.b, engine);
    const dnnl::memory out = described(product.out, engine);
    dnnl::post_ops then;
    if (product.accumulate) then.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(then);
    const dnnl::matmul matmul = onednn_matmul(engine, attributes, a.get_desc(), b.get_desc(), out.get_desc());
    dnnl::stream stream(engine);
    matmul.execute(stream, {{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, out}});
    stream.wait();
    return true;
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_unimplemented) return false;
    throw Error(std::string("gemm: oneDNN failed: ") + error.what());
  }
}

}  // namespace tessera::detail::cpu::product
