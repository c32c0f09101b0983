// The routes of a dense GEMM: on the fp8 tensor cores where they take its scales, and otherwise widened.

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "cuda/filled_buffer.hpp"
#include "cuda/gemm/lt.hpp"
#include "cuda/gemm/operands.hpp"
#include "cuda/kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

/// `rows` has aligned rows, which are an operand's lines if `along_k`.
LtMatrix lt_matrix(const View& rows, bool along_k = true) {
  return {rows.data(), rows.dtype, leading_of(rows), rows.shape[0] > 1 ? rows.strides[0] : 0, along_k};
}

Product without_scales(Product product) {
  product.a.scales = product.b.scales = {};
  return product;
}

/// Runs `problem`, whose `a` is the product's `b`, and then applies the scales that `rest` still has.
bool start_and_finish(LtProblem problem, const Product& rest, const Context& context) {
  const View& out = rest.out;
  const bool direct = rest.a.scales.data == nullptr && rest.b.scales.data == nullptr && problem.n == out.shape[1] &&
                      problem.m == out.shape[2] && has_aligned_rows(out) &&
                      size_of(out.dtype) >= size_of(problem.a.dtype);
  const Staged sums =
      direct ? Staged{out} : aligned_room(DType::float32, {problem.batch, problem.n, problem.m}, context);
  problem.out = lt_matrix(sums.values);
  problem.accumulate = direct && rest.accumulate;
  if (!context.products->start(problem, context)) return false;
  if (!direct) finish_product(sums.values, rest, context);
  return true;
}

/// Scales for cuBLASLt, and the scratch array that they are in if they are a copy.
struct LtScales {
  const float* data;
  Array room{};
};

/// `x`'s own scales if they lie as wanted, which `Encode` sees to, and otherwise a copy.
LtScales scales_as(const Scaled& x, const WantedScales& rows, const WantedScales& columns, const Context& context) {
  const auto lies_so = [](const ScaleSide& side, std::int64_t extent, const WantedScales& wanted) {
    if (wanted.count == 1) return !side.varies();
    return side.block == wanted.span && side.origin == 0 && side.stride == wanted.stride &&
           ceil_div(extent, side.block) == wanted.count;
  };
  const float* own = x.scales.data;
  if (own == nullptr) return {context.ones->at_least(rows.count * columns.count, context)};
  if (reinterpret_cast<std::uintptr_t>(own) % 16 == 0 && lies_so(x.scales.rows, x.rows(), rows) &&
      lies_so(x.scales.columns, x.columns(), columns)) {
    return {own};
  }
  const Array copy = lay_out_scales(x, rows, columns, context);
  return {copy.data<float>(), copy};
}

/// The scales of `x`, which has been padded to `lines` and `depth`, as `scaling` wants them.
LtScales lt_scales(const Scaled& x, LtScaling scaling, std::int64_t lines, std::int64_t depth, const Context& context) {
  const std::int64_t tiles = ceil_div(depth, lt_tile), padded_tiles = round_up(tiles, 4);
  switch (scaling) {
    case LtScaling::scalar: return scales_as(x, {}, {}, context);
    case LtScaling::lines: return scales_as(x, {1, lines, 1}, {}, context);
    case LtScaling::tiles: return scales_as(x, {1, lines, 1}, {lt_tile, tiles, lines}, context);
    default:
      return scales_as(x, {lt_tile, ceil_div(lines, lt_tile), padded_tiles}, {lt_tile, padded_tiles, 1}, context);
  }
}

/// `x` as if it began `front` columns earlier. Only its scales may be read.
Scaled with_front(const Scaled& x, std::int64_t front) { return x.slice(2, -front, x.columns() + front); }

/// Multiplies one matrix on the fp8 tensor cores. Returns null, or why they cannot take it.
const char* multiply_fp8(const Product& product, const Context& context) {
  // A group's rows may start inside a tile. Zeros in front keep the tiles where their scales have them.
  const std::int64_t front = product.scaled_along_k() ? product.a.scales.columns.origin % lt_tile : 0;
  const Scaled a = with_front(product.a, front), b = with_front(product.b, front);
  const bool hopper = context.capability == 90, by_lines = a.scales.rows.varies() || b.scales.rows.varies();
  LtScaling of_a = by_lines && hopper ? LtScaling::lines : LtScaling::scalar, of_b = of_a;
  if (product.scaled_along_k()) {
    if (!hopper) return "only Hopper takes scales in blocks";
    if (!a.scales.columns.constant_over(lt_tile) || !b.scales.columns.constant_over(lt_tile))
      return "their scales change within 128 summed elements";
    of_a = LtScaling::tiles;
    of_b = b.scales.rows.constant_over(lt_tile) ? LtScaling::blocks : LtScaling::tiles;
  }

  LtProblem problem{.m = round_up(b.rows(), 8),
                    .n = round_up(a.rows(), of_a == LtScaling::tiles ? 8 : 1),
                    .k = round_up(a.columns(), 16)};
  const Staged a_codes = padded_codes(product.a.values, problem.n, front, problem.k, context);
  const Staged b_codes = padded_codes(product.b.values, problem.m, front, problem.k, context);
  problem.a = lt_matrix(b_codes.values);
  problem.b = lt_matrix(a_codes.values);
  constexpr const char* no_algorithm = "cuBLASLt has no fp8 algorithm for them";
  if (by_lines && !hopper) return start_and_finish(problem, product, context) ? nullptr : no_algorithm;

  const LtScales a_scales = lt_scales(a, of_a, problem.n, problem.k, context);
  const LtScales b_scales = lt_scales(b, of_b, problem.m, problem.k, context);
  problem.a.scaling = of_b;
  problem.a.scales = b_scales.data;
  problem.b.scaling = of_a;
  problem.b.scales = a_scales.data;
  return start_and_finish(problem, without_scales(product), context) ? nullptr : no_algorithm;
}

/// `cause` says why the operands miss the units that are meant for them, or is null if none are.
void multiply_widened(const Product& product, const char* cause, const Context& context) {
  const auto is_wide = [](const Scaled& x) { return x.dtype() == DType::float32; };
  // bfloat16 holds every code exactly, and a scale that spans k can wait for the sum.
  const bool exact = !is_wide(product.a) && !is_wide(product.b) && !product.scaled_along_k();
  const DType dtype = exact || product.out.dtype == DType::bfloat16 ? DType::bfloat16 : DType::float32;
  if (cause != nullptr) {
    context.routes->fall_back(fmt::format("products of {} by {} run in {}, since {}", to_string(product.a.dtype()),
                                          to_string(product.b.dtype()), to_string(dtype), cause));
  }
  const Product first = exact ? without_scales(product) : product;
  const bool a_along_k = first.a.row_major(), b_along_k = first.b.row_major();
  const Staged a = with_aligned_rows(a_along_k ? first.a : first.a.transposed(), dtype, context);
  const Staged b = with_aligned_rows(b_along_k ? first.b : first.b.transposed(), dtype, context);
  const LtProblem problem{first.a.matrices(),
                          first.b.rows(),
                          first.a.rows(),
                          first.a.columns(),
                          lt_matrix(b.values, b_along_k),
                          lt_matrix(a.values, a_along_k)};
  if (start_and_finish(problem, exact ? product : without_scales(product), context)) return;
  throw Error(fmt::format("cuda: cuBLASLt has no algorithm for {} products of {} x {} x {} in {}", problem.batch,
                          problem.n, problem.k, problem.m, to_string(dtype)));
}

/// For operands that do not go to the fp8 units: why that is slower than their types promise, or null.
const char* cause_of_widening(const Product& product, const Context& context) {
  const DType a = product.a.dtype(), b = product.b.dtype();
  if (a == DType::float32 || b == DType::float32) return nullptr;
  if (is_fp8(a) && is_fp8(b)) {
    if (context.avoided.fp8) return nullptr;
    return context.fp8_units ? "fp8 units need one operand in e4m3" : "this GPU has no fp8 units";
  }
  if (a == DType::int8 && b == DType::int8) return "tessera has no int8 kernel for GPUs";
  const bool in_float32 = product.scaled_along_k() && product.out.dtype != DType::bfloat16;
  return in_float32 ? "a scale changes along the sum and the result is float32" : nullptr;
}

/// The fp8 units read along k. Transposes an operand that all the products share, so that each need not.
Array transpose_shared(std::span<Product> products, Scaled Product::* side, const Context& context) {
  const Scaled x = products[0].*side;
  const auto has_it = [&](const Product& product) {
    return is_fp8(product.a.dtype()) && is_fp8(product.b.dtype()) && is_same_operand(product.*side, x);
  };
  if (!context.fp8_units || x.row_major() || !std::ranges::all_of(products, has_it)) return {};
  const Staged codes = padded_codes(x.values, x.rows(), 0, x.columns(), context);
  for (Product& product : products) (product.*side).values = codes.values;
  return codes.room;
}

}  // namespace

void multiply(const Product& product, const Context& context) {
  const auto& [a, b, out, accumulate] = product;
  if (out.size() == 0 || (a.columns() == 0 && accumulate)) return;
  if (a.columns() == 0) return run(kernels::Fill{out, 0}, context);
  const bool fp8 = context.fp8_units && is_fp8(a.dtype()) && is_fp8(b.dtype()) &&
                   (a.dtype() == DType::e4m3 || b.dtype() == DType::e4m3);
  if (!fp8) {
    // Decoding: a widened copy of the weights would take longer than the product.
    const bool few =
        a.rows() <= few_rows && a.matrices() == 1 && b.row_major() && size_of(b.dtype()) < size_of(a.dtype());
    return few ? multiply_few_rows(product, context)
               : multiply_widened(product, cause_of_widening(product, context), context);
  }
  for (std::int64_t i = 0; i < a.matrices(); ++i) {
    const Product one{a.slice(0, i, 1), b.slice(0, i, 1), out.slice(0, i, 1), accumulate};
    if (const char* cause = multiply_fp8(one, context)) multiply_widened(one, cause, context);
  }
}

void run(const kernels::Merged<kernels::Gemm>& merged, const Context& context) {
  std::vector<Product> products;
  for (const kernels::Gemm& kernel : merged.parts) {
    if (kernel.out.size() == 0) continue;
    require_matrix(kernel.a.values);
    require_matrix(kernel.b.values);
    require_product_output(kernel.out);
    products.push_back({Scaled::of(kernel.a), Scaled::of(kernel.b).transposed(), as_stack(kernel.out),
                        kernel.accumulate || (merged.summed && !products.empty())});
  }
  if (products.empty()) return;
  if (products.size() == 1) return multiply(products[0], context);
  if (multiply_as_groups(products, context)) return;
  const Array a = transpose_shared(products, &Product::a, context),
              b = transpose_shared(products, &Product::b, context);
  for (const Product& product : products) multiply(product, context);
}

void run(const kernels::Gemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::Gemm>{{&kernel, 1}}, context);
}

}  // namespace tessera::detail::cuda
