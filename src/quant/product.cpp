#include "tessera/quant/product.hpp"

#include <array>

#include "quant/parameter_state.hpp"
#include "quant/quantize.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

/// `quantized_weight(layout, scaled)` gives the second operand's codes in that layout, with a scale per column.
template <class QuantizedWeight>
Value quantized_einsum(const Value& x, const Value& weight, const Layout& out, const Recipe& recipe,
                       const QuantizedWeight& quantized_weight) {
  const EinsumPlan plan = checked_plan(x, weight, out);
  if (const Names batch = plan.a.names() & plan.b.names() & out.names(); !batch.empty()) {
    throw InputError("einsum: the recipe " + std::string(recipe.name()) +
                     " takes no batch dimension, and both operands and the result have '" + to_string(batch[0]) + "'");
  }
  const Names rows = plan.a.names() - plan.b.names();
  const Names columns = plan.b.names() - plan.a.names();
  const Factor left = quantize(moved(x, plan.a), rows, recipe.operand_type());
  const Factor right = quantized_weight(plan.b, columns);
  const Value product = multiply_locally(left, right, joined("einsum", x, weight, plan.product), x.dtype());

  // A forward scale lies along the dimension that a backward product contracts, so the gradient absorbs it before it
  // is quantized, and the forward codes enter bare.
  const std::array forms{x.form().in(plan.a.gradient()), weight.form().in(plan.b.gradient())};
  const auto rule = [=, codes = recipe.gradient_type()](const Value& gradient, const Inputs& inputs) {
    if (inputs.wants(0)) {
      inputs.give(0, multiply_locally(quantize(gradient, rows, codes, right.scales), {right.values}, forms[0],
                                      inputs.dtype(0)));
    }
    if (inputs.wants(1)) {
      inputs.give(1, multiply_locally(quantize(gradient, columns, codes, left.scales), {left.values}, forms[1],
                                      inputs.dtype(1)));
    }
  };
  return reshard(record(product, {&x, &weight}, rule), out);
}

}  // namespace

Value einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe) {
  if (!recipe.quantizes()) return einsum(a, b, out);
  return quantized_einsum(a, b, out, recipe, [&](const Layout& layout, const Names& scaled) {
    return quantize(moved(b, layout), scaled, recipe.operand_type());
  });
}

Value einsum(const Value& x, const AnyParameter& weight, const Layout& in_use, const Layout& out,
             const Recipe& recipe) {
  const Value lazy = use_parameter(weight.state(), in_use, x.dtype());
  if (!recipe.quantizes()) return einsum(x, lazy, out);
  return quantized_einsum(x, lazy, out, recipe, [&](const Layout& layout, const Names& scaled) {
    return weight.state().quantized(layout, scaled, recipe.operand_type());
  });
}

}  // namespace tessera::detail
