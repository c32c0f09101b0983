// Runs GEMMs under recipes and records their gradients. GEMMs of one input with several weights are fused in each pass.

#include "tessera/quant/product.hpp"

#include <algorithm>

#include "quant/adapter_products.hpp"
#include "quant/quantization_state.hpp"
#include "quant/quantized_product.hpp"
#include "quant/weight_products.hpp"
#include "tensor/tape.hpp"
#include "tessera/quant/grouped.hpp"

namespace tessera::detail {
namespace {

using GradientOperands = std::vector<std::array<std::optional<GemmOperand>, 2>>;

GradientOperands encode_gradients(std::span<const QuantizedProduct> products,
                                  std::span<const std::optional<Value>> gradients) {
  GradientOperands operands(products.size());
  if (products.size() == 2 && gradients[0] && gradients[1]) {
    const std::array pair{*gradients[0], *gradients[1]};
    const auto made =
        encode_pair(pair, {products[0].gradient_requests(pair[0]), products[1].gradient_requests(pair[1])});
    for (std::size_t i = 0; i < 2; ++i) operands[i] = products[i].gradient_operands(pair[i], made[i]);
    return operands;
  }
  for (std::size_t i = 0; i < products.size(); ++i) {
    if (const std::optional<Value>& gradient = gradients[i])
      operands[i] =
          products[i].gradient_operands(*gradient, encode(*gradient, products[i].gradient_requests(*gradient)));
  }
  return operands;
}

void give_input_gradient(std::span<const QuantizedProduct> products, GradientOperands& gradients,
                         const Inputs& inputs) {
  std::vector<LocalProduct> terms;
  for (std::size_t i = 0; i < products.size(); ++i) {
    if (!gradients[i][0]) continue;
    LocalProduct term = products[i].backward(0, *std::exchange(gradients[i][0], std::nullopt));
    if (!products[i].has_mask(0) && (terms.empty() || can_sum(terms[0], term))) {
      terms.push_back(std::move(term));
    } else {
      inputs.give(0, products[i].masked(0, term.run(inputs.dtype(0))));
    }
  }
  if (!terms.empty()) inputs.give(0, run_summed(terms, inputs.dtype(0)));
}

void give_weight_gradients(std::span<const QuantizedProduct> products, const GradientOperands& gradients,
                           const Inputs& inputs) {
  std::vector<LocalProduct> terms, in_place;
  std::vector<Array> sums;
  std::vector<std::size_t> owners;
  for (std::size_t i = 0; i < products.size(); ++i) {
    if (!gradients[i][1]) continue;
    LocalProduct term = products[i].backward(1, *gradients[i][1]);
    const Array sum = products[i].sum_for(term);
    (sum ? in_place : terms).push_back(std::move(term));
    sum ? sums.push_back(sum) : owners.push_back(i);
  }
  if (!in_place.empty()) add_each_to(sums, in_place);
  in_place.clear();
  sums.clear();
  if (terms.empty()) return;
  std::vector<Value> results = run_merged(terms, inputs.dtype(1 + owners[0]));
  terms.clear();
  for (std::size_t i = 0; i < owners.size(); ++i)
    inputs.give(1 + owners[i], products[owners[i]].masked(1, std::move(results[i])));
}

/// `operands` has the input, and then each product's weights.
std::vector<Value> run_products(std::vector<QuantizedProduct> products, std::span<const Value> operands) {
  std::vector<LocalProduct> forward;
  forward.reserve(products.size());
  for (std::size_t i = 0; i < products.size(); ++i)
    forward.push_back(products[i].forward(operands[0], operands[1 + i]));
  const auto rule = [&rank = operands[0].rank(), products = std::move(products)](
                        std::span<const std::optional<Value>> gradients, const Inputs& inputs) {
    QuantizationState::of(rank).latest.clear();
    GradientOperands encoded = encode_gradients(products, gradients);
    give_input_gradient(products, encoded, inputs);
    give_weight_gradients(products, encoded, inputs);
  };
  std::vector<Value> results = record_several(run_merged(forward, operands[0].dtype()), operands, std::move(rule));
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!is_recorded(operands[0]) && !is_recorded(operands[1 + i])) results[i] = results[i].detached();
  }
  return results;
}

Value run_with_recipe(const Product& product, const Value& a, const Value& b, const Recipe& recipe) {
  return run_products({QuantizedProduct(product, recipe, nullptr)}, std::array{a, b})[0];
}

/// The fast path for nothing to quantize and no gradients, as in decoding, where the bookkeeping would take as long as
/// a small GEMM.
std::vector<Value> run_directly(const Value& x, std::span<const WeightUse> weights, const std::optional<Recipe>& recipe,
                                const ProductPlanner& plan) {
  std::vector<LocalProduct> products;
  products.reserve(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    ParameterState& state = weights[i].parameter.state();
    state.note_run(recipe ? *recipe : state.recipe);
    const Value w = use_parameter(state, weights[i].in_use, x.dtype());
    const Product product = plan(i, w);
    products.push_back(product.prepare({moved(x, product.a)}, state.unquantized(w, product.b), product.result));
  }
  return run_merged(products, x.dtype());
}

}  // namespace

std::vector<Value> run_with_weights(const Value& x, std::span<const WeightUse> weights,
                                    const std::optional<Recipe>& recipe, const ProductPlanner& plan) {
  const auto quantizes = [&](const WeightUse& use) { return (recipe ? *recipe : use.parameter.recipe()).quantizes(); };
  if (!x.rank().tape().recording && std::ranges::none_of(weights, quantizes))
    return run_directly(x, weights, recipe, plan);
  std::vector<Value> operands{x};
  std::vector<QuantizedProduct> products;
  products.reserve(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const AnyParameter& weight = weights[i].parameter;
    operands.push_back(use_parameter(weight.state(), weights[i].in_use, x.dtype()));
    products.emplace_back(plan(i, operands.back()), recipe ? *recipe : weight.recipe(), &weight.state());
  }
  return run_products(std::move(products), operands);
}

Value einsum(const Value& a, const Value& b, const Layout& out, const Recipe& recipe) {
  return reshard(run_with_recipe(plan_einsum(a, b, out), a, b, recipe), out);
}

Value einsum(const Value& x, const AnyParameter& weight, const Layout& in_use, const Layout& out,
             const std::optional<Recipe>& recipe) {
  return merged_einsum(x, std::array{WeightUse{weight, in_use}}, {&out, 1}, recipe)[0];
}

std::vector<Value> merged_einsum(const Value& x, std::span<const WeightUse> weights, std::span<const Layout> outs,
                                 const std::optional<Recipe>& recipe) {
  std::vector<Value> results = run_with_adapters(x, weights, outs, nullptr, recipe);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = reshard(results[i], outs[i]);
  return results;
}

Value gmm(const Value& x, const Value& w, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_gmm(x, w, sizes), x, w, recipe);
}

Value gmm(const Value& x, const AnyParameter& weight, const Layout& in_use, const Value& sizes,
          const std::optional<Recipe>& recipe) {
  return merged_gmm(x, std::array{WeightUse{weight, in_use}}, sizes, recipe)[0];
}

std::vector<Value> merged_gmm(const Value& x, std::span<const WeightUse> weights, const Value& sizes,
                              const std::optional<Recipe>& recipe) {
  return run_with_adapters(x, weights, {}, &sizes, recipe);
}

Value tgmm(const Value& a, const Value& b, const Value& sizes, const Recipe& recipe) {
  return run_with_recipe(plan_tgmm(a, b, sizes), a, b, recipe);
}

}  // namespace tessera::detail
