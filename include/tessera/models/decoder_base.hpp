#pragma once
// A decoder-only transformer as three kinds of piece: the embedding, a layer, and the head.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/models/batch_split.hpp"
#include "tessera/models/decoder_stages.hpp"
#include "tessera/models/language_model.hpp"
#include "tessera/nn/router.hpp"

namespace tessera {
namespace detail {

/// Throws `InputError` if `recipe` would quantize a weight that has been given no recipe.
void require_recipe_applied(const Recipe& recipe, const ParameterList& parameters);

}  // namespace detail

/// A stack of layers that computes in `T` and is placed by `Rules`. It has no parameters of its own.
///
/// A model supplies `embed`, `layer` and `head`, and gets every loss and objective, its routers' bookkeeping, the
/// batch split and pipeline stages. If its layers hand `Pass::attention` to all that looks at other positions, it can
/// override `uses_cache` to decode with a KV cache. `Decoder` supplies the usual embedding and head.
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
  /// Runs the embedding, the layers and the head, without the batch split. Override `head` to change the output. Only
  /// one stage of a pipeline could have it, so there it throws `InputError`: pass an objective instead.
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
    if (is_cut()) return inferred_logits(batch, first_position, nullptr);
    return forward(Batch(*rank_, batch)).logits(first_position);
  }
  /// The axes that `Rules` give to `batch`.
  std::optional<Axes> batch_axes() const override { return InUse<Rules, "batch">::layout.splitting(); }
  /// True if its options ask for the batch split and it watches a router.
  bool uses_batch_split() const final { return options_.batch_split && !routers_.empty(); }
  /// Has an entry for each router that was given to `watch`, in that order.
  std::vector<ExpertLoad> finish_step(bool applied) const override;
  /// Internal: sums the routers' counts in one collective.
  void prepare_finish_step() const override { RouterState::start_sums(routers_); }

  /// As in `LanguageModel`.
  void place_on_stages() const final;
  /// As in `LanguageModel`.
  Scalar run_pipeline(const std::vector<Batch>& parts, const Objective& objective,
                      const std::function<Scalar(const Batch&)>& loss_of) const final;
  /// As in `LanguageModel`.
  void run_pieces(const Batch& batch, const std::function<void()>& after_each) const final;
  /// As in `LanguageModel`.
  std::vector<std::int64_t> pipeline_cuts() const final {
    return is_cut() ? stages_->cuts() : std::vector<std::int64_t>();
  }

 protected:
  /// It has no layers until the derived class makes them.
  DecoderBase(Rank& rank, DecoderOptions options) : rank_(&rank), options_(std::move(options)) {
    options_.pipeline.last_stage_only |= rank.tape().making_objective;
  }

  /// Hands the KV cache to the layers in `Pass::attention`.
  ShardedTensor<float, Auto> logits_with_cache(const TokenBatch& batch, std::int64_t first_position,
                                               DecodingCache& cache) const override {
    return inferred_logits(batch, first_position, &cache);
  }

  /// A further aux loss, from the last layer's output. It is this microbatch's part of a mean over `batch.whole()`.
  virtual std::optional<Scalar> extra_loss(const Stream& /*x*/, const Batch& /*batch*/, Pass& /*pass*/) const {
    return {};
  }

  /// The extents of the stream between pipeline stages. By default its width is that of the first parameter with
  /// `embed`.
  virtual Shape stream_shape(const Batch& batch) const {
    return {uneven(batch.rows()), uneven(batch.length()), stages_.value().width()};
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

  /// How microbatches go through the layers.
  struct Journey {
    bool training = false;
    bool may_split = true;
    DecodingCache* cache = nullptr;
    /// Adds a flow's terms to the loss, after each chunk. Without a pipeline, all the layers are the last chunk.
    std::function<void(Flow& flow, bool is_last, std::optional<Scalar>& loss)> add_terms{};
  };
  /// What `microbatch_loss` has been given while `run_pipeline` looks whether a derived class changes it.
  struct Probe {
    Scalar result;
    const TokenBatch* rows = nullptr;
    const Objective* objective = nullptr;
    bool is_next_token = false;
  };

  bool is_cut() const {
    place_on_stages();
    return stages_.has_value();
  }

  std::vector<Batch> halves_or_whole(const Batch& batch, const Journey& journey) const;
  std::vector<Flow> run_chunk(const Batch& batch, const Journey& journey, int chunk = 0,
                              const std::vector<detail::Value>& inputs = {}) const;
  detail::ChunkWork chunk_work(const std::vector<Batch>& parts, const Journey& journey) const;
  std::optional<Scalar> own_terms(const Batch& batch, const Journey& journey) const;
  Scalar total_loss(const Batch& batch, const Journey& journey) const;
  Journey toward(const Objective& objective) const;
  ShardedTensor<float, Auto> inferred_logits(const TokenBatch& batch, std::int64_t first_position,
                                             DecodingCache* cache) const;
  std::optional<Scalar> aux_loss(Flow& flow, bool is_last = true) const;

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
  mutable bool is_placed_ = false;
  mutable std::optional<detail::DecoderStages> stages_;
  mutable std::optional<Probe> probe_;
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
std::vector<Batch> DecoderBase<T, Rules>::halves_or_whole(const Batch& batch, const Journey& journey) const {
  // With no more rows than ranks, halves would leave ranks idle.
  const int ranks = rank_->mesh().size_of(InUse<Rules, "batch">::layout.splitting());
  const bool splits = journey.may_split && uses_batch_split() && batch.rows() > ranks && batch.most_microbatches() >= 2;
  return splits ? batch.microbatches(2) : std::vector{batch};
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::run_chunk(const Batch& batch, const Journey& journey, int chunk,
                                      const std::vector<detail::Value>& inputs) const -> std::vector<Flow> {
  std::vector<Flow> flows;
  for (const Batch& rows : halves_or_whole(batch, journey)) {
    Pass pass = start_pass(rows, journey.training);
    pass.attention.cache = journey.cache;
    Stream x = chunk == 0 ? embed(rows, pass) : Stream(detail::trusted, inputs[flows.size()]);
    flows.push_back({rows, std::move(pass), std::move(x)});
  }
  const std::int64_t first = stages_ ? stages_->first_layer(chunk) : 0;
  const std::int64_t end = stages_ ? stages_->first_layer(chunk + 1) : layer_count();
  const auto run_layers = [&](std::size_t half) {
    for (std::int64_t i = first; i < end; ++i) flows[half].x = layer(i, flows[half].x, flows[half].pass);
  };
  flows.size() == 1 ? run_layers(0) : run_in_turns(*rank_, {&flows[0].pass, &flows[1].pass}, run_layers);
  return flows;
}

/// This stage's part of the loss, or without a pipeline all of it.
template <Real T, class Rules>
auto DecoderBase<T, Rules>::own_terms(const Batch& batch, const Journey& journey) const -> std::optional<Scalar> {
  if (is_cut()) return detail::run_in_order(*rank_, stages_->chunks(), chunk_work({batch}, journey));
  std::optional<Scalar> total;
  for (Flow& flow : run_chunk(batch, journey)) journey.add_terms(flow, /*is_last=*/true, total);
  return total;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::total_loss(const Batch& batch, const Journey& journey) const -> Scalar {
  const Scalar own = own_terms(batch, journey).value();
  return is_cut() ? detail::sum_over_stages(own) : own;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::aux_loss(Flow& flow, bool is_last) const -> std::optional<Scalar> {
  if (!flow.pass.training) return std::nullopt;
  std::optional<Scalar> total = is_last ? extra_loss(flow.x, flow.batch, flow.pass) : std::nullopt;
  std::optional<Scalar> balance;
  for (const Scalar& term : flow.pass.balance_losses) detail::add_term(balance, term);
  if (!balance) return total;
  // A chunk sees only its own routers.
  const std::int64_t routers = stages_ ? std::ssize(routers_) : std::ssize(flow.pass.balance_losses);
  if (routers == 0) throw InputError("a pipeline must know of all routers for their balance loss. Give them to watch.");
  detail::add_term(total, *balance * (balancing().weight / static_cast<float>(flow.batch.whole().rows() * routers)));
  return total;
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::toward(const Objective& objective) const -> Journey {
  return {.training = rank_->tape().recording,
          .add_terms = [this, &objective](Flow& flow, bool is_last, std::optional<Scalar>& loss) {
            if (is_last) detail::add_term(loss, objective(head(flow.x, flow.batch)));
            if (const auto aux = aux_loss(flow, is_last)) detail::add_term(loss, *aux);
          }};
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::microbatch_loss(const Batch& part, const Objective& objective) const -> Scalar {
  if (!probe_) return total_loss(part, toward(objective));
  const auto* function = objective.template target<decltype(&next_token_loss)>();
  probe_ = Probe{probe_->result, &part.host_rows(), &objective, function != nullptr && *function == next_token_loss};
  return probe_->result;
}

// Only a backward pass shows that this was training, so the routers' counts wait for one.
template <Real T, class Rules>
ModelOutput DecoderBase<T, Rules>::forward(const Batch& batch) const {
  if (is_cut()) {
    throw InputError(
        "forward: this model is cut into pipeline stages, and only the last has its output. Pass an objective to "
        "accumulate_gradients or evaluate. Build a model that an objective calls with "
        "PipelineOptions::last_stage_only.");
  }
  std::vector<Flow> flows;
  std::optional<Scalar> aux;
  auto count = RouterState::defer_counts(routers_, [&] {
    flows = run_chunk(batch, {.training = may_train(), .may_split = false});
    aux = aux_loss(flows[0]);
  });
  ModelOutput output = head(flows[0].x, batch);
  if (!flows[0].pass.training || (!aux && routers_.empty())) return output;
  return output.with_aux_loss(aux, std::move(count));
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::summed_loss(const TokenBatch& batch) const -> Scalar {
  const Batch rows(*rank_, batch);
  const auto add_terms = [&](Flow& flow, bool is_last, std::optional<Scalar>& loss) {
    if (is_last) detail::add_term(loss, head(flow.x, flow.batch).cross_entropy());
    // The term's value is 0, so the result stays the summed cross-entropy.
    if (const auto aux = aux_loss(flow, is_last)) detail::add_term(loss, (*aux - detach(*aux)) * rows.mean_divisor());
  };
  const Journey journey{.training = may_train(), .add_terms = add_terms};
  std::optional<Scalar> total;
  auto count = RouterState::defer_counts(routers_, [&] { total = total_loss(rows, journey); });
  if (!journey.training || routers_.empty()) return total.value();
  return {detail::trusted, detail::with_backward_hook(total.value().untyped(), nullptr, std::move(count))};
}

template <Real T, class Rules>
ShardedTensor<float, Auto> DecoderBase<T, Rules>::inferred_logits(const TokenBatch& batch, std::int64_t first_position,
                                                                  DecodingCache* cache) const {
  const NoGradients untracked(*rank_);
  std::optional<detail::Value> found;
  const auto keep_logits = [&](Flow& flow, bool is_last, std::optional<Scalar>& /*loss*/) {
    if (is_last) found = head(flow.x, flow.batch).logits(first_position).untyped();
  };
  own_terms(Batch(*rank_, batch), {.may_split = false, .cache = cache, .add_terms = keep_logits});
  return {detail::trusted, is_cut() ? detail::from_last_stage(*rank_, found) : found.value()};
}

template <Real T, class Rules>
void DecoderBase<T, Rules>::place_on_stages() const {
  const int stages = rank_->mesh().stages();
  if (stages == 1 || std::exchange(is_placed_, true)) return;
  try {
    const ParameterList parameters(*this);
    if (options_.pipeline.last_stage_only) return place_on_stage(parameters, stages - 1);
    stages_.emplace(*rank_, parameters, layer_count(), options_.pipeline);
  } catch (...) {
    is_placed_ = false;
    throw;
  }
}

template <Real T, class Rules>
detail::ChunkWork DecoderBase<T, Rules>::chunk_work(const std::vector<Batch>& parts, const Journey& journey) const {
  const auto form_of = [this](const Batch& rows) {
    return detail::Form{rank_, StreamSpec<Rules>::layout, stream_shape(rows)};
  };
  std::vector<std::vector<detail::Form>> forms(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i)
    std::ranges::transform(halves_or_whole(parts[i], journey), std::back_inserter(forms[i]), form_of);
  const auto run = [this, parts, journey, form_of](int chunk, int microbatch,
                                                   const std::vector<detail::Value>& inputs) {
    const bool is_last = chunk + 1 == stages_.value().chunks();
    detail::ChunkResult result;
    for (Flow& flow : run_chunk(parts[microbatch], journey, chunk, inputs)) {
      journey.add_terms(flow, is_last, result.loss);
      if (!is_last) result.outputs.push_back(detail::at_boundary(flow.x.untyped(), form_of(flow.batch)));
    }
    return result;
  };
  return {dtype_of<T>, [forms](int microbatch) { return forms[microbatch]; }, run,
          stages_.value().first_trained_chunk()};
}

template <Real T, class Rules>
auto DecoderBase<T, Rules>::run_pipeline(const std::vector<Batch>& parts, const Objective& objective,
                                         const std::function<Scalar(const Batch&)>& loss_of) const -> Scalar {
  if (!is_cut()) throw InputError("a model that is built for a pipeline's last stage only cannot be trained alone");
  // The chunks run past `training_loss` and `microbatch_loss`, so an override of those must not be dropped in silence.
  probe_ = Probe{zeros<float, P<"">>(*rank_, {})};
  try {
    const Scalar result = loss_of(parts[0]);
    detail::require_plain_loss(result.untyped().identity().lock() == probe_->result.untyped().identity().lock() &&
                               probe_->rows == &parts[0].host_rows() &&
                               (objective ? probe_->objective == &objective : probe_->is_next_token));
  } catch (...) {
    probe_.reset();
    throw;
  }
  probe_.reset();
  const Objective chosen = objective ? objective : next_token_loss;
  const PipelineSchedule schedule = stages_->schedule(static_cast<int>(parts.size()));
  return detail::sum_over_stages(detail::run_schedule(*rank_, schedule, chunk_work(parts, toward(chosen))));
}

template <Real T, class Rules>
void DecoderBase<T, Rules>::run_pieces(const Batch& batch, const std::function<void()>& after_each) const {
  const NoGradients untracked(*rank_);
  const Pass pass = start_pass(batch, /*training=*/true);
  Flow flow{batch, pass, embed(batch, pass)};
  for (std::int64_t i = 0; i < layer_count(); ++i) {
    after_each();
    flow.x = layer(i, flow.x, flow.pass);
  }
  after_each();
  head(flow.x, batch).cross_entropy();
  extra_loss(flow.x, batch, flow.pass);
  after_each();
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
