#pragma once
// A decoder-only transformer as three kinds of stage: the embedding, a layer, and the head.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/models/batch_split.hpp"
#include "tessera/models/decoder_options.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/nn/router.hpp"

namespace tessera {
namespace detail {

/// Throws `InputError` if `recipe` would quantize a weight that has been given no recipe.
void require_recipe_applied(const Recipe& recipe, const ParameterList& parameters);

}  // namespace detail

/// A stack of layers that computes in `T` and is placed by `Rules`. It has no parameters of its own.
///
/// A model supplies `embed`, `layer` and `head`, and gets every loss and objective, its routers' bookkeeping and the
/// batch split. If its layers hand `Pass::attention` to all that looks at other positions, it can override `uses_cache`
/// to decode with a KV cache. `Decoder` supplies the usual embedding and head.
template <Real T, class Rules>
class DecoderBase : public LanguageModel {
 public:
  using Stream = TensorIn<T, StreamSpec<Rules>>;  ///< The hidden states between layers.

  /// The context that `embed` and `layer` need for `batch`. In a `training` pass, routers count and give aux losses.
  Pass start_pass(const Batch& batch, bool training) const;
  /// The hidden states before the first layer.
  virtual Stream embed(const Batch& batch, const Pass& pass) const = 0;
  /// The number of layers.
  virtual std::int64_t layer_count() const = 0;
  /// Layer number `index`, applied to `x`.
  virtual Stream layer(std::int64_t index, const Stream& x, Pass& pass) const = 0;
  /// The model's output, from the last layer's.
  virtual ModelOutput head(const Stream& x, const Batch& batch) const = 0;

  /// The rank that it was built on.
  Rank& rank() const override { return *rank_; }
  /// Runs the embedding, the layers and the head, without the batch split. Override `head` to change the output.
  ModelOutput forward(const Batch& batch) const final;
  /// Under the batch split, it calls `objective` once for each half.
  Scalar microbatch_loss(const Batch& part, const Objective& objective) const override;
  /// A backward pass counts as training, as in `forward`. It adds the aux losses' gradients once for each target.
  Scalar summed_loss(const TokenBatch& batch) const override;
  /// The mean cross-entropy, plus the weighted aux losses.
  Scalar training_loss(const TokenBatch& part, const TokenBatch& whole) const override {
    return microbatch_loss(Batch(detail::trusted, *rank_, part, whole), next_token_loss);
  }
  /// The layers run on all positions, and the head only on those that are wanted.
  ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const override {
    return forward(Batch(*rank_, batch)).logits(first_position);
  }
  /// Has an entry for each router that was given to `watch`, in that order.
  std::vector<ExpertLoad> finish_step(bool applied) const override;
  /// Internal: sums the routers' counts in one collective.
  void prepare_finish_step() const override { RouterState::start_sums(routers_); }

 protected:
  /// It has no layers until the derived class makes them.
  DecoderBase(Rank& rank, DecoderOptions options) : rank_(&rank), options_(std::move(options)) {}

  /// Hands the KV cache to the layers in `Pass::attention`.
  ShardedTensor<float, Auto> logits_with_cache(const TokenBatch& batch, std::int64_t first_position,
                                               DecodingCache& cache) const override;

  /// A further aux loss, from the last layer's output. It is this microbatch's part of a mean over `batch.whole()`.
  virtual std::optional<Scalar> extra_loss(const Stream& /*x*/, const Batch& /*batch*/, Pass& /*pass*/) const {
    return {};
  }

  /// The options that were given to the constructor.
  const DecoderOptions& options() const { return options_; }
  /// Has `finish_step` report a router's load and move its bias.
  void watch(const RouterState& router) { routers_.push_back(router); }

 private:
  /// A microbatch, or a half of one, on its way through the layers.
  struct Flow {
    Batch batch;
    Pass pass;
    Stream x;
  };

  Flow enter(const Batch& batch, bool training) const {
    Pass pass = start_pass(batch, training);
    Stream x = embed(batch, pass);
    return {batch, std::move(pass), std::move(x)};
  }

  void run_stack(Flow& flow) const {
    for (std::int64_t i = 0; i < layer_count(); ++i) flow.x = layer(i, flow.x, flow.pass);
  }

  std::vector<Flow> run_maybe_split(const Batch& batch, bool training) const;
  std::optional<Scalar> aux_loss(Flow& flow) const;

  /// Whether a pass that starts now may be differentiated. A frozen model's never is.
  bool may_train() const {
    const auto trainable = [](const NamedParameter& entry) { return entry.parameter.trainable(); };
    return rank_->tape().recording && std::ranges::any_of(ParameterList(*this), trainable);
  }

  Balancing balancing() const {
    const Balancing usual = routers_.empty() ? Balancing() : Balancing::from_scratch(routers_[0].bias().has_value());
    return {options_.balance_weight.value_or(usual.weight), options_.bias_rate.value_or(usual.bias_rate)};
  }

  Rank* rank_;
  DecoderOptions options_;
  std::vector<RouterState> routers_;
  mutable bool recipe_checked_ = false;  // The constructor runs before the layers exist, so the first pass checks.
};

template <Real T, class Rules>
Pass DecoderBase<T, Rules>::start_pass(const Batch& batch, bool training) const {
  if (!recipe_checked_) detail::require_recipe_applied(options_.recipe, *this);
  recipe_checked_ = true;
  Pass pass{.training = training, .wants_balance = training && balancing().weight > 0, .recompute = options_.recompute};
  if (const auto seed = batch.host_rows().dropout_seed; training && seed) pass.random.emplace(*seed, /*step=*/0);
  if (batch.has_segments()) pass.attention.segments = batch.segments<InUse<Rules, "batch kv_length">>();
  if (batch.has_positions()) pass.attention.positions = batch.positions<InUse<Rules, "batch length">>();
  return pass;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::run_maybe_split(const Batch& batch, bool training) const -> std::vector<Flow> {
  // With no more rows than ranks, halves would leave ranks idle.
  const int ranks = rank_->mesh().size_of(InUse<Rules, "batch">::layout.splitting());
  std::vector<Flow> flows;
  if (!options_.batch_split || routers_.empty() || batch.rows() <= ranks || batch.most_microbatches() < 2) {
    run_stack(flows.emplace_back(enter(batch, training)));
    return flows;
  }
  for (const Batch& half : batch.microbatches(2)) flows.push_back(enter(half, training));
  run_in_turns(*rank_, {&flows[0].pass, &flows[1].pass}, [&](std::size_t half) { run_stack(flows[half]); });
  return flows;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::aux_loss(Flow& flow) const -> std::optional<Scalar> {
  if (!flow.pass.training) return std::nullopt;
  std::optional<Scalar> total = extra_loss(flow.x, flow.batch, flow.pass);
  std::optional<Scalar> balance;
  for (const Scalar& term : flow.pass.balance_losses) detail::add_term(balance, term);
  const auto terms = static_cast<float>(flow.batch.whole().rows() * std::ssize(flow.pass.balance_losses));
  if (balance) detail::add_term(total, *balance * (balancing().weight / terms));
  return total;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::microbatch_loss(const Batch& part, const Objective& objective) const -> Scalar {
  std::optional<Scalar> total;
  for (Flow& flow : run_maybe_split(part, rank_->tape().recording)) {
    detail::add_term(total, objective(head(flow.x, flow.batch)));
    if (const auto aux = aux_loss(flow)) detail::add_term(total, *aux);
  }
  return total.value();
}

// Only a backward pass shows that this was training, so the routers' counts wait for one.
template <Real T, class Rules>
ModelOutput DecoderBase<T, Rules>::forward(const Batch& batch) const {
  Flow flow = enter(batch, may_train());
  std::optional<Scalar> aux;
  auto count = RouterState::defer_counts(routers_, [&] {
    run_stack(flow);
    aux = aux_loss(flow);
  });
  ModelOutput output = head(flow.x, batch);
  if (!flow.pass.training || (!aux && routers_.empty())) return output;
  return output.with_aux_loss(aux, std::move(count));
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::summed_loss(const TokenBatch& batch) const -> Scalar {
  const Batch rows(*rank_, batch);
  const bool training = may_train();
  std::optional<Scalar> total;
  auto count = RouterState::defer_counts(routers_, [&] {
    for (Flow& flow : run_maybe_split(rows, training)) {
      detail::add_term(total, head(flow.x, flow.batch).cross_entropy());
      // The term's value is 0, so the result stays the summed cross-entropy.
      if (const auto aux = aux_loss(flow)) detail::add_term(total, (*aux - detach(*aux)) * rows.mean_divisor());
    }
  });
  if (!training || routers_.empty()) return total.value();
  return {detail::trusted, detail::with_backward_hook(total.value().untyped(), nullptr, std::move(count))};
}

template <Real T, class Rules>
ShardedTensor<float, Auto> DecoderBase<T, Rules>::logits_with_cache(const TokenBatch& batch,
                                                                    std::int64_t first_position,
                                                                    DecodingCache& cache) const {
  const Batch rows(*rank_, batch);
  Pass pass = start_pass(rows, /*training=*/false);
  pass.attention.cache = &cache;
  Flow flow{rows, pass, embed(rows, pass)};
  run_stack(flow);
  return head(flow.x, rows).logits(first_position);
}

template <Real T, class Rules>
std::vector<ExpertLoad> DecoderBase<T, Rules>::finish_step(bool applied) const {
  prepare_finish_step();
  std::vector<ExpertLoad> loads;
  loads.reserve(routers_.size());
  for (const RouterState& router : routers_) loads.push_back(router.finish_step(applied ? balancing().bias_rate : 0));
  return loads;
}

extern template class DecoderBase<float, DefaultRules>;
extern template class DecoderBase<bfloat16, DefaultRules>;
extern template class DecoderBase<float, AutoRules<>>;
extern template class DecoderBase<bfloat16, AutoRules<>>;

}  // namespace tessera
