#include "tessera/tensor/einsum.hpp"

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/product.hpp"

#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

LocalProduct prepare_einsum(const GemmOperand& a, const GemmOperand& b, const Form& result) {
  const Names& in_a = a.values.layout().names();
  const Names& in_b = b.values.layout().names();
  const Names& out = result.layout.names();
  const Names batch = in_a & in_b & out;
  const Names rows = in_a - in_b;
  const Names columns = in_b - in_a;
  if (out != (batch | rows | columns) && out == ((in_b & batch) | columns | rows)) {
    return prepare_einsum(b, a, result);
  }
  // The second operand is usually a weight, so its order is the one to keep.
  const Names inner = (in_b & in_a) - out;

  return {.kind = batch.empty() ? LocalProduct::Kind::plain : LocalProduct::Kind::batched,
          .a = as_matrices(a, batch, rows, inner),
          .b = as_matrices(b, batch, inner, columns),
          .natural = result.in(result.layout.select(batch | rows | columns).with_marks_of(result.layout)),
          .order = out};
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
          .prepare = prepare_einsum};
}

Value einsum(const Value& a, const Value& b, const Layout& out) {
  return reshard(run_product(plan_einsum(a, b, out), a, b), out);
}

}  // namespace tessera::detail
