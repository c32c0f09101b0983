#pragma once
// The MoE layer: a router, token dispatch, grouped GEMMs over the experts, and combine.

#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>

#include "tessera/nn/feed_forward.hpp"
#include "tessera/nn/router.hpp"
#include "tessera/quant/grouped.hpp"
#include "tessera/tensor/dispatch.hpp"
#include "tessera/tensor/gradient.hpp"
#include "tessera/tensor/reduce.hpp"

namespace tessera {

/// How `Experts` moves tokens and keeps activations.
struct ExpertsOptions {
  /// Gathers all tokens on every rank along `expert` and reduce-scatters the results, instead of two all-to-alls. That
  /// sends less if there are fewer such ranks than experts per token.
  bool gather_tokens = false;
  DispatchOptions dispatch{};  ///< What type the tokens travel in.
  /// The backward pass dispatches the rows and runs the routed experts again, instead of keeping their activations.
  bool recompute = false;
  LinearOptions linear{};  ///< The bias is for the shared experts alone.
};

/// The gated feed-forward blocks of all routed experts, on rows that are sorted by expert.
template <class Rules = DefaultRules>
class ExpertWeights {
 public:
  /// The experts have no biases, so `LinearOptions::bias` is not read.
  ExpertWeights(Rank& rank, std::int64_t experts, std::int64_t width, std::int64_t hidden_width,
                const LinearOptions& options = {})
      : gate_(rank, {experts, hidden_width, width}, stacked(options, {"gate_up_proj", 0, 2})),
        up_(rank, {experts, hidden_width, width}, stacked(options, {"gate_up_proj", 1, 2})),
        down_(rank, {experts, width, hidden_width}, stacked(options, {"down_proj"})) {}

  /// The result is a pending sum over `tensor`.
  template <Real T, class Rows, class Sizes>
  auto operator()(const ShardedTensor<T, Rows>& rows, const ShardedTensor<std::int32_t, Sizes>& sizes) const {
    using Up = Shared<Rules, "experts mlp embed">;
    const auto [gate, up] = gmm_each(rows, std::tuple(gate_.template as<Up>(), up_.template as<Up>()), sizes);
    return gmm(detail::swiglu_for_product(gate, up), down_.template as<Shared<Rules, "experts embed mlp">>(), sizes);
  }

  /// Names three stacked weights, each with the experts as its first dimension.
  void visit(ParameterVisitor& visitor) const {
    visitor("gate_proj.weight", gate_);
    visitor("up_proj.weight", up_);
    visitor("down_proj.weight", down_);
  }

 private:
  static ParameterOptions stacked(const LinearOptions& options, const ExpertStorage& storage) {
    return {.deviation = options.deviation, .experts = storage, .recipe = options.recipe};
  }

  Parameter<Stored<Rules, "experts mlp embed">> gate_, up_;
  Parameter<Stored<Rules, "experts embed mlp">> down_;
};

/// A mixture-of-experts (MoE) layer: a router, routed experts, and shared ones if the config has any.
template <Real T, class Rules = DefaultRules>
class Experts {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;    ///< Its input and its output.
  using Partial = TensorIn<T, PartialSpec<Rules>>;  ///< An output whose sum over `tensor` is still pending.

  /// `width` is the stream's. Throws `LayoutError` unless `expert` divides the experts, and `tensor` their widths.
  Experts(Rank& rank, std::int64_t width, const ExpertsConfig& config, const ExpertsOptions& options = {})
      : options_(options),
        count_(config.router.experts),
        router_(rank, width, config.router, options.linear),
        routed_(rank, count_, width, config.expert_width, options.linear) {
    if (config.shared_width > 0) shared_.emplace(rank, width, config.shared_width, options.linear);
    if (shared_ && config.shared_gate) {
      shared_gate_.emplace(rank, Shape{1}, Shape{width},
                           LinearOptions{.deviation = options.linear.deviation, .recipe = options.linear.recipe});
    }
  }

  /// The layer's output, to be added to the stream. It waits for its two exchanges through `Pass::wait`.
  Stream operator()(const Stream& x, Pass& pass) const {
    using Own = Shared<Rules, "batch length choice">;
    using All = detail::Derived<Rules, detail::gathered_rule, Own, Placed>;
    using AllInputs = detail::Derived<Rules, detail::gathered_rule, BlockInputSpec<Rules>, Placed>;
    return options_.gather_tokens ? run<AllInputs, All>(x, pass) : run<BlockInputSpec<Rules>, Own>(x, pass);
  }

  /// The router. Give its `state()` to `watch`, or call `finish_step` on that after each step.
  const Router<Rules>& router() const { return router_; }

  /// Names its parameters as Hugging Face's files do.
  void visit(ParameterVisitor& visitor) const {
    visitor("gate", router_);
    visitor("experts", routed_);
    visitor(shared_gate_ ? "shared_expert" : "shared_experts", shared_);
    visitor("shared_expert_gate", shared_gate_);
  }

 private:
  using Placed = InUse<Rules, "experts">;

  template <class InputSpec, class ChoiceSpec>
  Stream run(const Stream& x, Pass& pass) const {
    auto [routing, weights, shared, kept, arriving] = route_and_send<InputSpec, ChoiceSpec>(x, pass);
    auto returning = run_routed(pass.wait(std::move(arriving)), kept, weights, routing);
    const Partial routed = reshard<PartialSpec<Rules>>(pass.wait(std::move(returning)));
    return reshard<StreamSpec<Rules>>(shared ? routed + *shared : routed);  // A reduce-scatter over `tensor`.
  }

  /// The shared experts run here, while the routing's counts are exchanged.
  template <class InputSpec, class ChoiceSpec>
  auto route_and_send(const Stream& x, Pass& pass) const {
    const auto routes = router_(x, pass);
    const auto routing = plan_dispatch<Placed>(reshard<ChoiceSpec>(routes.choices), count_);
    const auto weights = reshard<ChoiceSpec>(routes.weights);
    const auto input = reshard<BlockInputSpec<Rules>>(x);
    const std::optional<Partial> shared = run_shared(input);
    const auto tokens = reshard<InputSpec>(input);
    const auto kept = options_.recompute ? std::optional(tokens.untyped()) : std::nullopt;
    return std::tuple(routing, weights, shared, kept, start_dispatch(tokens, routing, options_.dispatch));
  }

  std::optional<Partial> run_shared(const TensorIn<T, BlockInputSpec<Rules>>& x) const {
    if (!shared_) return std::nullopt;
    Partial y = shared_->partial(x);
    if (!shared_gate_) return y;
    const auto gate = project<Shared<Rules, "batch length gate">>(x, *shared_gate_);
    return y * sigmoid(sum<Shared<Rules, "batch length">>(gate));
  }

  /// Runs this rank's experts on the rows that it received, and starts to send the results back. If the rows' `tokens`
  /// are given, only those are kept for the backward pass.
  template <class Rows>
  auto run_routed(const Rows& rows, const std::optional<detail::Value>& tokens, const auto& weights,
                  const auto& routing) const {
    if (!tokens) return start_combine(routed_(rows, routing.sizes()), weights, routing);
    const auto experts = [this, sizes = routing.sizes()](const detail::Value& in) {
      return routed_(Rows(detail::trusted, in), sizes).untyped();
    };
    return decltype(start_combine(routed_(rows, routing.sizes()), weights, routing))(
        detail::trusted, detail::start_recomputed_combine(experts, *tokens, rows.untyped(), weights.untyped(),
                                                          routing.untyped(), options_.dispatch));
  }

  ExpertsOptions options_;
  std::int64_t count_;
  Router<Rules> router_;
  ExpertWeights<Rules> routed_;
  std::optional<FeedForward<T, Rules>> shared_;
  std::optional<Linear<Rules, "gate", "embed">> shared_gate_;
};

}  // namespace tessera
