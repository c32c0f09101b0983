#pragma once
// Top-k routing for MoE layers, with the load-balancing aux loss and DeepSeek-V3's aux-loss-free bias.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/nn/block.hpp"
#include "tessera/nn/experts_config.hpp"
#include "tessera/nn/linear.hpp"
#include "tessera/tensor/choose.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/reduce.hpp"

namespace tessera {

/// What a router keeps between steps, whatever its layout: the counts of its choices, and DeepSeek-V3's bias.
class RouterState {
 public:
  /// If `biased`, it has a bias with the dimension `options`, which its router must visit. Copies share the state.
  RouterState(Rank& rank, std::int64_t experts, bool biased);

  /// The bias to pass as `TopKOptions::bias`. It is float32, and changes only in `finish_step`.
  const std::optional<AnyParameter>& bias() const { return bias_; }
  /// Adds to this step's counts, without communicating.
  void count(const ShardedTensor<std::int32_t, Auto>& counts) const;
  /// Sums the counts over the ranks and clears them. The bias moves by `bias_rate` toward an even load. Every rank must
  /// call it.
  ExpertLoad finish_step(float bias_rate) const;

  /// Internal: starts the sum that `finish_step` needs, for all the routers at once, so that it need not wait.
  static void start_sums(const std::vector<RouterState>& routers);

  /// Runs `pass`, and holds back what it makes `routers` count. Calling the result adds those counts.
  static std::function<void()> defer_counts(const std::vector<RouterState>& routers, const std::function<void()>& pass);

 private:
  Rank* rank_;
  std::int64_t experts_;
  std::optional<AnyParameter> bias_;
  std::shared_ptr<std::optional<ShardedTensor<std::int32_t, Auto>>> counts_;
  std::shared_ptr<std::function<ExpertLoad()>> summed_;  // Set between `start_sums` and `finish_step`.
};

/// Chooses each token's experts and their weights, in float32.
template <class Rules = DefaultRules>
class Router {
 public:
  using ChoiceSpec = OnStream<Rules, "batch length choice">;  ///< Tokens as on the stream, each with `top_k` entries.

  /// Where each token goes.
  struct Routes {
    TensorIn<std::int32_t, ChoiceSpec> choices;  ///< The token's experts, best first.
    TensorIn<float, ChoiceSpec> weights;         ///< What those experts' outputs are multiplied by.
  };

  /// Its projection has no bias term, so `LinearOptions::bias` is not read.
  Router(Rank& rank, std::int64_t width, const RouterConfig& config, const LinearOptions& options = {})
      : config_(config),
        weight_(rank, {config.experts, width},
                {.deviation = options.deviation, .operation = Operation::router, .recipe = options.recipe}),
        state_(rank, config.experts, config.scoring == RouterConfig::Scoring::biased_sigmoid) {}

  /// A training pass counts the choices, and gets this layer's aux loss if it wants one.
  template <Real T, class Spec>
  Routes operator()(const ShardedTensor<T, Spec>& x, Pass& pass) const {
    const auto logits = einsum<ScoreSpec>(cast<float>(x), weight_.template as<Shared<Rules, "options embed">>());
    const bool biased = config_.scoring == RouterConfig::Scoring::biased_sigmoid;
    const auto scores = biased ? sigmoid(logits) : softmax<"options">(logits);

    TopKOptions options{
        .groups = config_.groups, .kept_groups = config_.kept_groups, .scored_per_group = biased ? 2 : 1};
    if (const auto& bias = state_.bias()) options.bias = bias->value();
    const auto [choices, counts] = top_k<"choice">(scores, config_.top_k, options);
    if (pass.training) state_.count(counts);
    if (pass.wants_balance) pass.balance_losses.push_back(balance_loss(scores, choices));

    const auto chosen = take_along(scores, choices);
    return {choices, config_.normalize ? proportions<"choice">(chosen, config_.scaling) : chosen * config_.scaling};
  }

  /// Its counts and its bias, for `finish_step`.
  const RouterState& state() const { return state_; }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("weight", weight_);
    visitor("e_score_correction_bias", state_.bias());
  }

 private:
  // Every rank scores all the experts, so here they have a name that no rule splits.
  using ScoreSpec = OnStream<Rules, "batch length options">;

  /// `experts * sum(share of choices * mean probability)` for each sequence, summed over the sequences. Since no
  /// sequence depends on another, cutting a batch changes nothing.
  auto balance_loss(const TensorIn<float, ScoreSpec>& scores, const TensorIn<std::int32_t, ChoiceSpec>& choices) const {
    const auto length = static_cast<float>(scores.shape()[1].size);
    const float weight = static_cast<float>(config_.experts) / (length * length);
    const auto weights = full<float, ChoiceSpec>(scores.rank(), choices.shape(), weight);
    const auto loads = sum<"length">(put_along<"options">(weights, choices, config_.experts));
    const auto probabilities = sum<"length">(proportions<"options">(scores));
    using Total = detail::Derived<Rules, detail::total_rule, OnStream<Rules, "batch">>;
    return sum<Total>(loads * probabilities);
  }

  RouterConfig config_;
  Parameter<Stored<Rules, "options embed">> weight_;
  RouterState state_;
};

}  // namespace tessera
