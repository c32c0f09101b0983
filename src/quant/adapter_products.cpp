// An adapter's part of a product, as two thin GEMMs. Only a product that cuts across the factors forms B A.

#include "quant/adapter_products.hpp"

#include <array>
#include <map>

#include "parameter/parameter_state.hpp"
#include "quant/weight_products.hpp"
#include "runtime/hash.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/dropout.hpp"
#include "tessera/tensor/elementwise.hpp"

namespace tessera::detail {
namespace {

/// A product through an adapter: `x` meets `first`, and that result meets `second`.
struct AdapterPath {
  std::size_t product;
  const AdapterSpec* spec;
  WeightUse first, second;
  Layout hidden;  ///< The layout between the two.
};

/// None unless the product sums over just the weight's columns, or just its rows.
std::optional<AdapterPath> path_through(const Adapter& adapter, const WeightUse& weight, std::size_t product,
                                        const Value& x, const Layout& result) {
  const Names &of_a = adapter.a.layout().names(), &of_b = adapter.b.layout().names();
  const Names summed = x.layout().names() - result.names();
  const bool sums_columns = summed == (summed & (of_a - of_b)) && summed.size() == (of_a - of_b).size();
  const bool sums_rows = summed == (summed & (of_b - of_a)) && summed.size() == (of_b - of_a).size();
  const AnyParameter& first = sums_columns ? adapter.a : adapter.b;
  const AnyParameter& second = sums_columns ? adapter.b : adapter.a;
  const Names made = second.layout().names() - first.layout().names();
  if (!(sums_columns || sums_rows) || !(made & x.layout().names()).empty()) return std::nullopt;
  return AdapterPath{
      product, &adapter.spec, WeightUse{first, factor_layout(first, weight.in_use)},
      WeightUse{second, factor_layout(second, weight.in_use)},
      result.select(result.names() - made).unmarked().with_dim(lora_rank).with_unreduced(result.unreduced())};
}

/// The input of an adapter, if this pass drops some of it out. A replay drops the same elements.
std::optional<Value> dropped_out(const Value& x, const AdapterSpec& spec, bool is_grouped) {
  const Tape& tape = x.rank().tape();
  if (spec.dropout == 0 || !tape.dropout || !(tape.recording || tape.will_replay)) return std::nullopt;
  if (is_grouped) throw InputError("an adapter on experts cannot be trained with dropout. Set its lora_dropout to 0.");
  const auto [seed, first_pass] = *tape.dropout;
  return dropout(x, static_cast<float>(spec.dropout),
                 hash_text(hash_step(seed, tape.backward_passes - first_pass), spec.module));
}

Product plan_with(const Value& x, const Value& weight, const Layout& out, const Value* sizes) {
  return sizes != nullptr ? plan_gmm(x, weight, *sizes) : plan_einsum(x, weight, out);
}

/// The products of `x` with the paths' first factors, from one kernel.
std::vector<Value> hidden_values(const Value& x, std::span<const AdapterPath* const> paths, const Value* sizes) {
  std::vector<WeightUse> factors;
  factors.reserve(paths.size());
  for (const AdapterPath* path : paths) factors.push_back(path->first);
  std::vector<Value> hidden = run_with_weights(x, factors, std::nullopt, [&](std::size_t i, const Value& factor) {
    return plan_with(x, factor, paths[i]->hidden, sizes);
  });
  for (std::size_t i = 0; i < hidden.size(); ++i)
    hidden[i] = affine(hidden[i], static_cast<float>(paths[i]->spec->scale()), 0);
  return hidden;
}

/// `sum + term`, in the elements of `sum`, which nothing else refers to.
Value added_in_place(Value&& sum, const Value& term) {
  const Value before = Value::lazy(sum.form(), sum.dtype(), [] { return Array(); }).with_node(sum.node());
  std::optional<Value> total = std::move(sum);
  accumulate_into(total, Value(before.form(), moved(term, before.layout()).local()));
  return record(total.value(), {&before, &term}, [](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, gradient);
    inputs.give(1, gradient);
  });
}

void add_thin_products(const Value& x, std::span<const AdapterPath> paths, const Value* sizes,
                       std::vector<Value>& results) {
  // Each first factor is multiplied once, though the parts of a fused module share it.
  std::map<const ParameterState*, std::optional<Value>> hidden;
  const auto key_of = [](const AdapterPath& path) { return &path.first.parameter.state(); };
  std::vector<const AdapterPath*> together;
  for (const AdapterPath& path : paths) {
    const auto [place, is_new] = hidden.try_emplace(key_of(path));
    if (!is_new) continue;
    if (const std::optional<Value> input = dropped_out(x, *path.spec, sizes != nullptr)) {
      place->second = hidden_values(*input, std::array{&path}, sizes)[0];
    } else {
      together.push_back(&path);
    }
  }
  if (!together.empty()) {
    const std::vector<Value> values = hidden_values(x, together, sizes);
    for (std::size_t i = 0; i < values.size(); ++i) hidden[key_of(*together[i])] = values[i];
  }
  for (const AdapterPath& path : paths) {
    const Value& input = hidden[key_of(path)].value();
    Value& result = results[path.product];
    const Value term = run_with_weights(input, {&path.second, 1}, std::nullopt, [&](std::size_t, const Value& factor) {
      return plan_with(input, factor, result.layout(), sizes);
    })[0];
    result = added_in_place(std::move(result), term);
  }
}

}  // namespace

void add_adapter_terms(const Value& x, std::span<const WeightUse> weights, const Value* sizes,
                       std::vector<Value>& results) {
  std::vector<AdapterPath> paths;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const Adapter* adapter = weights[i].parameter.state().active_adapter();
    if (adapter == nullptr) continue;
    if (std::optional<AdapterPath> path = path_through(*adapter, weights[i], i, x, results[i].layout())) {
      paths.push_back(*std::move(path));
      continue;
    }
    const Value input = dropped_out(x, adapter->spec, sizes != nullptr).value_or(x);
    const Value update = cast(update_of(*adapter, weights[i].in_use), x.dtype());
    const Value term = run_product(plan_with(input, update, results[i].layout(), sizes), input, update);
    results[i] = added_in_place(std::move(results[i]), term);
  }
  if (!paths.empty()) add_thin_products(x, paths, sizes, results);
}

}  // namespace tessera::detail
