// An adapter's part of a product, as two thin GEMMs. Only a product that cuts across the factors forms B A.

#include "quant/adapter_products.hpp"

#include <algorithm>
#include <map>

#include "parameter/parameter_state.hpp"
#include "quant/weight_products.hpp"
#include "runtime/hash.hpp"
#include "tessera/tensor/dropout.hpp"
#include "tessera/tensor/elementwise.hpp"

namespace tessera::detail {
namespace {

/// A product through an adapter: the input meets `first`, and that result meets `second`.
struct AdapterPath {
  WeightUse first, second;
  Layout hidden;  ///< The layout between the two.
};

/// None unless the product sums over just the weight's columns, or just its rows. A grouped one has no `out`.
std::optional<AdapterPath> path_through(const Adapter& adapter, const Layout& in_use, const Names& input,
                                        const Layout* out) {
  const Names &of_a = adapter.a.layout().names(), &of_b = adapter.b.layout().names();
  const Names summed = out != nullptr ? input - out->names() : input & in_use.names();
  const auto is_summed = [&](const Names& dims) { return (summed - dims).empty() && (dims - summed).empty(); };
  const bool sums_columns = is_summed(of_a - of_b);
  const AnyParameter& first = sums_columns ? adapter.a : adapter.b;
  const AnyParameter& second = sums_columns ? adapter.b : adapter.a;
  const Names made = second.layout().names() - first.layout().names();
  if (!(sums_columns || is_summed(of_b - of_a)) || !(made & input).empty()) return std::nullopt;
  return AdapterPath{{first, factor_layout(first, in_use)},
                     {second, factor_layout(second, in_use)},
                     out != nullptr ? out->select(out->names() - made).unmarked().with_dim(lora_rank) : Layout()};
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

/// The products of one input with some weights, and with their adapters.
class AdaptedProducts {
 public:
  AdaptedProducts(const Value& x, std::span<const WeightUse> weights, std::span<const Layout> outs, const Value* sizes)
      : x_(x), weights_(weights), outs_(outs), sizes_(sizes) {}

  std::vector<Value> run_plainly(const std::optional<Recipe>& recipe) const { return run(x_, weights_, outs_, recipe); }

  std::vector<Value> run_adapted(const std::optional<Recipe>& recipe) {
    // The first factors join the weights' kernel, which then reads the input and writes its gradient only once.
    std::vector<WeightUse> merged(weights_.begin(), weights_.end());
    std::vector<Layout> outs(outs_.begin(), outs_.end());
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const std::optional<AdapterPath> path = path_of(i);
      if (!path || !hidden_.try_emplace(&path->first.parameter.state()).second) continue;
      const std::optional<Value> input = dropped_out(x_, adapter_of(i)->spec, sizes_ != nullptr);
      if (input || recipe || weights_[i].parameter.recipe().quantizes()) {
        hidden_[&path->first.parameter.state()] = run(input.value_or(x_), {&path->first, 1}, {&path->hidden, 1}, {})[0];
      } else {
        merged.push_back(path->first);
        outs.push_back(path->hidden);
      }
    }
    std::vector<Value> results = run(x_, merged, outs, recipe);
    for (; results.size() > weights_.size(); results.pop_back())
      hidden_[&merged[results.size() - 1].parameter.state()] = results.back();
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (adapter_of(i) != nullptr) results[i] = with_term(std::move(results[i]), i);
    }
    return results;
  }

 private:
  const Adapter* adapter_of(std::size_t index) const { return weights_[index].parameter.state().active_adapter(); }

  std::optional<AdapterPath> path_of(std::size_t index) const {
    if (adapter_of(index) == nullptr) return std::nullopt;
    return path_through(*adapter_of(index), weights_[index].in_use, x_.layout().names(),
                        sizes_ != nullptr ? nullptr : &outs_[index]);
  }

  std::vector<Value> run(const Value& input, std::span<const WeightUse> weights, std::span<const Layout> outs,
                         const std::optional<Recipe>& recipe) const {
    return run_with_weights(input, weights, recipe, [&](std::size_t i, const Value& weight) {
      return sizes_ != nullptr ? plan_gmm(input, weight, *sizes_) : plan_einsum(input, weight, outs[i]);
    });
  }

  Value with_term(Value&& result, std::size_t index) const {
    const Adapter& adapter = *adapter_of(index);
    const auto add = [&](const Value& input, const Value& weight) {
      const Product product =
          sizes_ != nullptr ? plan_gmm(input, weight, *sizes_) : plan_einsum(input, weight, result.layout());
      return add_product(std::move(result), product, input, weight);
    };
    if (const std::optional<AdapterPath> path = path_of(index)) {
      const Value scaled =
          affine(hidden_.at(&path->first.parameter.state()).value(), static_cast<float>(adapter.spec.scale()), 0);
      return add(scaled, use_parameter(path->second.parameter.state(), path->second.in_use, x_.dtype()));
    }
    const Value input = dropped_out(x_, adapter.spec, sizes_ != nullptr).value_or(x_);
    return add(input, cast(update_of(adapter, weights_[index].in_use), x_.dtype()));
  }

  const Value& x_;
  std::span<const WeightUse> weights_;
  std::span<const Layout> outs_;
  const Value* sizes_;
  std::map<const ParameterState*, std::optional<Value>> hidden_;  ///< By first factor, which fused modules share.
};

}  // namespace

std::vector<Value> run_with_adapters(const Value& x, std::span<const WeightUse> weights, std::span<const Layout> outs,
                                     const Value* sizes, const std::optional<Recipe>& recipe) {
  AdaptedProducts products(x, weights, outs, sizes);
  const auto is_adapted = [](const WeightUse& use) { return use.parameter.state().active_adapter() != nullptr; };
  return std::ranges::any_of(weights, is_adapted) ? products.run_adapted(recipe) : products.run_plainly(recipe);
}

}  // namespace tessera::detail
