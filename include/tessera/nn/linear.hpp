#pragma once
// Linear layers between named dimensions.

#include <optional>
#include <tuple>
#include <utility>

#include "tessera/layout/logical_rules.hpp"
#include "tessera/layout/network_rules.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/quant/product.hpp"
#include "tessera/tensor/elementwise.hpp"

namespace tessera {
namespace detail {

constexpr Verdict bias_rule(const Layout& result, const Names& dims) {
  return {shared_with(result.select(dims), result).with_unreduced(result.unreduced())};
}

constexpr Shape join_shapes(Shape first, const Shape& second) {
  for (const Extent& extent : second) first.push_back(extent);
  return first;
}

}  // namespace detail

/// How a `Linear` starts and runs.
struct LinearOptions {
  bool bias = false;        ///< Adds a learned vector, which starts at 0.
  float deviation = 0.02F;  ///< The init std of the weights.
  Recipe recipe{};          ///< The precision of its GEMMs.
};

/// A linear layer from the dimensions `In` to the dimensions `Out`. `project` applies it.
///
/// The weight has `Out` and then `In`, which is how Hugging Face files hold it and how fp8 hardware wants it.
template <class Rules, Text Out, Text In>
struct Linear {
  static constexpr Text dimensions = detail::spaced(Out, In);  ///< The weight's names: `Out` and then `In`.

  Parameter<Stored<Rules, dimensions>> weight;        ///< Files hold it as a matrix.
  std::optional<Parameter<Stored<Rules, Out>>> bias;  ///< Empty unless `LinearOptions::bias` is set.

  /// `out` and `in` have an extent for each name of `Out` and of `In`.
  Linear(Rank& rank, const Shape& out, const Shape& in, const LinearOptions& options = {})
      : weight(rank, detail::join_shapes(out, in),
               {.deviation = options.deviation,
                .saved_shape = Dims{element_count(sizes(out)), element_count(sizes(in))},
                .recipe = options.recipe}) {
    if (options.bias)
      bias.emplace(rank, out,
                   ParameterOptions{.kind = ParameterKind::bias, .saved_shape = Dims{element_count(sizes(out))}});
  }

  /// The weight as a product takes it.
  auto weight_in_use() const { return weight.template as<Shared<Rules, dimensions>>(); }

  /// `y` plus the bias, if there is one. `y` lies in the layout `Target`.
  template <NamesLayout Target, Real T, class Spec>
  TensorIn<T, Target> add_bias(const ShardedTensor<T, Spec>& y) const {
    if (!bias) return y;
    using Bias = detail::SpecOf<detail::Applied<"bias", detail::bias_rule, Target, detail::NameList<Out>>>;
    return y + materialize<T>(bias->template as<Bias>());
  }

  /// Names `weight`, and `bias` if there is one.
  void visit(ParameterVisitor& visitor) const {
    visitor("weight", weight);
    visitor("bias", bias);
  }
};

/// Applies `linear` to `x`, and leaves the result in the layout `Target`. A recipe, if given, is used in place of
/// the weight's own.
template <NamesLayout Target, Real T, class Spec, class Rules, Text Out, Text In>
TensorIn<T, Target> project(const ShardedTensor<T, Spec>& x, const Linear<Rules, Out, In>& linear,
                            const std::optional<Recipe>& recipe = {}) {
  return linear.template add_bias<Target>(einsum<Target>(x, linear.weight_in_use(), recipe));
}

/// `project` through several layers at once, as in `auto [q, k] = project_each<Q, K>(x, std::tie(q_, k_))`. Their
/// products are merged by `einsum_each`.
template <NamesLayout... Targets, Real T, class Spec, class... Linears>
std::tuple<TensorIn<T, Targets>...> project_each(const ShardedTensor<T, Spec>& x,
                                                 const std::tuple<Linears&...>& linears,
                                                 const std::optional<Recipe>& recipe = {}) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) -> std::tuple<TensorIn<T, Targets>...> {
    const auto products = einsum_each<Targets...>(x, std::make_tuple(std::get<I>(linears).weight_in_use()...), recipe);
    return {std::get<I>(linears).template add_bias<Targets>(std::get<I>(products))...};
  }(std::index_sequence_for<Linears...>());
}

}  // namespace tessera
