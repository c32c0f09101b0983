#include "tessera/tensor/einsum.hpp"

#include <array>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/product.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {

MatrixStack as_matrices(const Value& x, const Names& batch, const Names& rows, const Names& columns) {
  const std::int64_t count = local_count(x.form(), batch);
  const std::int64_t height = local_count(x.form(), rows);
  const std::int64_t width = local_count(x.form(), columns);
  const Names upright = batch | rows | columns;
  if (x.layout().names() != upright && x.layout().names() == (batch | columns | rows)) {
    const Array elements = x.local();
    return {elements, elements.view({count, width, height}).transposed()};
  }
  const Array elements = permuted(x, upright).local();
  return {elements, elements.view({count, height, width})};
}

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

  const MatrixStack left = as_matrices(a.values, batch, rows, inner);
  const MatrixStack right = as_matrices(b.values, batch, inner, columns);
  const Form natural = result.in(result.layout.select(batch | rows | columns).with_marks_of(result.layout));
  const Array product = natural.empty(dtype);
  kernels::Gemm gemm{
      {left.view}, {right.view}, product.view({left.view.shape[0], left.view.shape[1], right.view.shape[2]})};
  if (batch.empty()) gemm = {{left.view.at(0)}, {right.view.at(0)}, gemm.out.at(0)};

  const Array row_scales = a.scales ? a.scales->local() : Array();
  const Array column_scales = b.scales ? b.scales->local() : Array();
  if (row_scales) gemm.a = {gemm.a.values, row_scales.view({row_scales.size(), 1}), ScaleBlock::per_row()};
  if (column_scales) gemm.b = {gemm.b.values, column_scales.view({1, column_scales.size()}), ScaleBlock::per_column()};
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
  const EinsumPlan plan = plan_einsum(effective(a.layout(), mesh), effective(b.layout(), mesh), effective(out, mesh));
  return {
      plan.a,          plan.b, form.in(plan.product), plan.a.names() - plan.b.names(), plan.b.names() - plan.a.names(),
      multiply_locally};
}

Value run_product(const Product& product, const Value& a, const Value& b) {
  const std::array factors{Factor{moved(a, product.a)}, Factor{moved(b, product.b)}};
  const auto rule = [factors, multiply = product.multiply](const Value& gradient, const Inputs& inputs) {
    for (std::size_t i = 0; i < 2; ++i) {
      const Value& own = factors[i].values;
      if (inputs.wants(i))
        inputs.give(i, multiply({gradient}, factors[1 - i], own.form().in(own.layout().gradient()), inputs.dtype(i)));
    }
  };
  return record(product.multiply(factors[0], factors[1], product.result, a.dtype()), {&a, &b}, rule);
}

Value einsum(const Value& a, const Value& b, const Layout& out) {
  return reshard(run_product(plan_einsum(a, b, out), a, b), out);
}

}  // namespace tessera::detail
