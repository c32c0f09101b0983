#include "tessera/quant/product.hpp"

#include <array>

#include "quant/parameter_state.hpp"
#include "quant/quantize.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"
#include "tessera/quant/grouped.hpp"

namespace tessera::detail {
namespace {

/// If `b` is a parameter's value, `owner` gives its codes, which it makes only once per change.
Value run_with_recipe(const Product& product, const Value& a, const Value& b, const Recipe& recipe,
                      ParameterState* owner = nullptr) {
  if (!recipe.quantizes()) return run_product(product, a, b);
  const DType operands = recipe.operand_type();
  const Factor left = quantize(moved(a, product.a), product.rows, operands);
  const Factor right = owner != nullptr ? owner->quantized(product.b, product.columns, operands)
                                        : quantize(moved(b, product.b), product.columns, operands);

  // A forward scale lies along the dimension that a backward product contracts, so the gradient absorbs it before it
  // is quantized, and the forward codes enter bare.
  const std::array forms{a.form().in(product.a.gradient()), b.form().in(product.b.gradient())};
  const auto rule = [=, codes = recipe.gradient_type()](const Value& gradient, const Inputs& inputs) {
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Factor& other = i == 0 ? right : left;
      const Factor absorbed = quantize(gradient, i == 0 ? product.rows : product.columns, codes, other.scales);
      inputs.give(i, product.multiply(absorbed, {other.values}, forms[i], inputs.dtype(i)));
    }
  };
  return record(product.multiply(left, right, product.result, a.dtype()), {&a, &b}, rule);
}

Value run_einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe,
                 ParameterState* owner = nullptr) {
  const Product product = plan_einsum(a, b, out);
  if (const Names batch = product.a.names() & product.b.names() & out.names(); recipe.quantizes() && !batch.empty()) {
    throw InputError("einsum: the recipe " + std::string(recipe.name()) +
                     " takes no batch dimension, and both operands and the result have '" + to_string(batch[0]) + "'");
  }
  return reshard(run_with_recipe(product, a, b, recipe, owner), out);
}

}  // namespace

Value einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe) {
  return run_einsum(a, b, out, recipe);
}

Value einsum(const Value& x, const AnyParameter& weight, const Layout& in_use, const Layout& out,
             const Recipe& recipe) {
  return run_einsum(x, use_parameter(weight.state(), in_use, x.dtype()), out, recipe, &weight.state());
}

Value gmm(const Value& x, const Value& w, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_gmm(x, w, sizes), x, w, recipe);
}

Value gmm(const Value& x, const AnyParameter& weight, const Layout& in_use, const Value& sizes, const Recipe& recipe) {
  const Value w = use_parameter(weight.state(), in_use, x.dtype());
  return run_with_recipe(plan_gmm(x, w, sizes), x, w, recipe, &weight.state());
}

Value tgmm(const Value& a, const Value& b, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_tgmm(a, b, sizes), a, b, recipe);
}

}  // namespace tessera::detail
