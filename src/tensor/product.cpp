#include "tensor/product.hpp"

#include <array>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

MatrixStack plain_matrices(const Value& x, const Tiling& sides) {
  const Tiling stored = sides.facing(x.layout().names());
  const Array elements = permuted(x, stored.order()).local();
  const View view = elements.view(
      {local_count(x.form(), stored.batch), local_count(x.form(), stored.rows), local_count(x.form(), stored.columns)});
  return {elements, {}, {stored == sides ? view : view.transposed()}};
}

BackwardRule product_rule(const Product& product, const Value& a, const Value& b,
                          const std::array<GemmOperand, 2>& operands) {
  const std::array forms{a.form().in(product.a.gradient()), b.form().in(product.b.gradient())};
  return [operands, forms, prepare = product.prepare](const Value& gradient, const Inputs& inputs) {
    for (std::size_t i = 0; i < 2; ++i) {
      if (inputs.wants(i)) inputs.give(i, prepare({gradient}, operands[1 - i], forms[i]).run(inputs.dtype(i)));
    }
  };
}

}  // namespace

View stacked(const Array& grid, std::int64_t matrices) {
  View view = grid.view();
  if (view.shape[0] != matrices) view.strides[0] = 0;
  view.shape[0] = matrices;
  return view;
}

View Scales::for_matrices(std::int64_t matrices) const {
  const View grid = stacked(factors, matrices);
  return column_major ? grid.transposed() : grid;
}

Value dequantized(const GemmOperand& operand, DType dtype) {
  if (!operand.scales) return converted(operand.values, dtype);
  const Array& zero_points = operand.scales->zero_points;
  const Tiling& tiling = operand.scales->tiling;
  const Value ordered = permuted(operand.values, tiling.order());
  const MatrixStack codes = plain_matrices(ordered, tiling);
  const Dims& shape = codes.matrix.values.shape;
  const Array out = ordered.form().empty(dtype);
  ordered.device().run(kernels::Dequantize{{codes.matrix.values, operand.scales->for_matrices(shape[0]), tiling.block},
                                           zero_points ? std::optional(stacked(zero_points, shape[0])) : std::nullopt,
                                           out.view(shape)});
  return permuted({ordered.form(), out}, operand.values.layout().names());
}

MatrixStack as_matrices(const GemmOperand& operand, const Names& batch, const Names& rows, const Names& columns) {
  const Tiling sides{batch, rows, columns};
  if (!operand.scales) return plain_matrices(operand.values, sides);
  const Tiling& tiling = operand.scales->tiling;
  const bool single = tiling.block == ScaleBlock::per_tensor() && (tiling.shared_by_batch || tiling.batch.empty());
  const bool upright = tiling.rows == rows && tiling.columns == columns;
  const bool fits = tiling.batch == batch && (upright || (tiling.rows == columns && tiling.columns == rows));
  if (operand.scales->zero_points || !(single || fits))
    return plain_matrices(dequantized(operand, DType::float32), sides);

  MatrixStack stack = plain_matrices(operand.values, sides);
  stack.scales = operand.scales->factors;
  const View scales = operand.scales->for_matrices(stack.matrix.values.shape[0]);
  stack.matrix.scales = upright ? scales : scales.transposed();
  stack.matrix.block = upright ? tiling.block : tiling.transposed().block;
  return stack;
}

Value run_product(const Product& product, const Value& a, const Value& b,
                  const std::optional<GemmOperand>& codes_of_b) {
  const std::array operands{GemmOperand{moved(a, product.a)},
                            codes_of_b ? *codes_of_b : GemmOperand{moved(b, product.b)}};
  return record(product.multiply(operands[0], operands[1], product.result, a.dtype()), {&a, &b},
                product_rule(product, a, b, operands));
}

Value add_product(Value&& sum, const Product& product, const Value& a, const Value& b) {
  const Value before = Value::lazy(sum.form(), sum.dtype(), [] { return Array(); }).with_node(sum.node());
  std::optional<Value> total = std::move(sum);
  const std::array operands{GemmOperand{moved(a, product.a)}, GemmOperand{moved(b, product.b)}};
  const LocalProduct term = product.prepare(operands[0], operands[1], product.result);
  if (term.kind == LocalProduct::Kind::plain && term.natural.layout == before.layout() &&
      before.dtype() == DType::float32) {
    add_each_to(std::array{total->local()}, {&term, 1});
  } else {
    accumulate_into(total, Value(before.form(), moved(term.run(before.dtype()), before.layout()).local()));
  }
  const auto rule = [of_term = product_rule(product, a, b, operands), layout = product.result.layout.gradient()](
                        const Value& gradient, const Inputs& inputs) {
    of_term(moved(gradient, layout), inputs);
    inputs.give(2, gradient);
  };
  return record(total.value(), {&a, &b, &before}, rule);
}

}  // namespace tessera::detail
