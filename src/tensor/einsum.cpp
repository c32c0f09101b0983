#include "tessera/tensor/einsum.hpp"

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/product.hpp"

#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

Value multiply_locally(const Factor& a, const Factor& b, const Form& result, DType dtype) {
  const Names& in_a = a.values.layout().names();
  const Names& in_b = b.values.layout().names();
  const Names& out = result.layout.names();
  const Names batch = in_a & in_b & out;
  const Names rows = in_a - in_b;
  const Names columns = in_b - in_a;
  if (out != (batch | rows | columns) && out == ((in_b & batch) | columns | rows)) {
    return multiply_locally(b, a, result, dtype);
  }
  // The second factor is usually a weight, so its order is the one to keep.
  const Names inner = (in_b & in_a) - out;

  const MatrixStack left = as_matrices(a, batch, rows, inner);
  const MatrixStack right = as_matrices(b, batch, inner, columns);
  const Form natural = result.in(result.layout.select(batch | rows | columns).with_marks_of(result.layout));
  const Array product = natural.empty(dtype);
  const Dims& extents = left.matrix.values.shape;
  kernels::Gemm gemm{left.matrix, right.matrix, product.view({extents[0], extents[1], right.matrix.values.shape[2]})};
  if (batch.empty()) gemm = {gemm.a.at(0), gemm.b.at(0), gemm.out.at(0)};
  result.device().run(gemm);
  return permuted({natural, product}, out);
}

}  // namespace

Layout infer_einsum(const Layout& a, const Layout& b, const Names& out) {
  const Verdict verdict = rules::einsum(a, b, out);
  return curable(verdict) ? plan_einsum(a, b, Layout(out)).product.unmarked() : require(verdict, "einsum", {&a, &b});
}

Product plan_einsum(const Value& a, const Value& b, const Layout& out) {
  const Verdict verdict = einsum_operands(a.layout(), b.layout(), out.names());
  if (!curable(verdict)) require(verdict, "einsum", {&a.layout(), &b.layout(), &out});
  const Mesh& mesh = a.rank().mesh();
  const Form form = joined("einsum", a, b, out);
  require_fit("einsum to", mesh, out, form.shape);
  EinsumPlan plan{effective(a.layout(), mesh), effective(b.layout(), mesh), effective(out, mesh)};
  // Planning would take a tenth of a small model's decoding, and without axes it has nothing to choose.
  if (mesh.size() > 1) plan = plan_einsum(plan.a, plan.b, plan.product);
  const Names& in_a = plan.a.names();
  const Names& in_b = plan.b.names();
  return {.a = plan.a,
          .b = plan.b,
          .result = form.in(plan.product),
          .rows = in_a - in_b,
          .columns = in_b - in_a,
          .inner = (in_b & in_a) - out.names(),
          .batch = in_a & in_b & out.names(),
          .multiply = multiply_locally};
}

Value einsum(const Value& a, const Value& b, const Layout& out) {
  return reshard(run_product(plan_einsum(a, b, out), a, b), out);
}

}  // namespace tessera::detail
