// bfloat16 products through oneDNN, where the processor has instructions for them.

#include "cpu/product/bfloat16_units.hpp"

#include <algorithm>
#include <string_view>

#include "cpu/product/onednn_matmul.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu::product {
namespace {

/// With fewer rows, reading b is the cost, and oneDNN would first copy it. With less depth, writing the output is.
constexpr std::int64_t least_bfloat16_rows = 17;
/// Fewer multiply-adds than this take less time than oneDNN needs to start.
constexpr double least_bfloat16_work = 1 << 19;

dnnl::memory::desc described(const Operand& operand, std::int64_t rows, std::int64_t columns) {
  const std::int64_t size = size_of(operand.dtype);
  const auto type = operand.dtype == DType::float32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  return {{rows, columns}, type, {operand.row_bytes / size, operand.column_bytes / size}};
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

bool suits_bfloat16_units(const Product& product, Range rows) {
  const auto plain = [](const Operand& x) { return x.dtype == DType::bfloat16 && !x.scaled() && without_overlap(x); };
  const double work = static_cast<double>(rows.count * product.out.columns) * static_cast<double>(product.depth.count);
  return std::min(rows.count, product.depth.count) >= least_bfloat16_rows && work >= least_bfloat16_work &&
         plain(product.a) && plain(product.b) && without_overlap(product.out);
}

bool multiply_with_bfloat16_units(const Product& product, Range rows, Varying varying) {
  const auto& [a, b, out, accumulate, depth, stream] = product;
  try {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::post_ops then;
    if (accumulate) then.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(then);
    const std::int64_t m = varying == Varying::rows ? DNNL_RUNTIME_DIM_VAL : rows.count, n = out.columns;
    const std::int64_t k = varying == Varying::depth ? DNNL_RUNTIME_DIM_VAL : depth.count;
    const auto plan = onednn_matmul(engine, attributes, described(a, m, k), described(b, k, n), described(out, m, n));
    if (std::string_view(plan.impl_info_str()).starts_with("ref")) return false;

    dnnl::stream queue(engine);
    dnnl::matmul(plan).execute(
        queue, {{DNNL_ARG_SRC, {described(a, rows.count, depth.count), engine, a.at(rows.first, depth.first)}},
                {DNNL_ARG_WEIGHTS, {described(b, depth.count, n), engine, b.at(depth.first, 0)}},
                {DNNL_ARG_DST, {described(out, rows.count, n), engine, out.at(rows.first, 0)}}});
    queue.wait();
    return true;
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_unimplemented) return false;
    throw Error(std::string("gemm: oneDNN failed: ") + error.what());
  }
}

}  // namespace tessera::detail::cpu::product
