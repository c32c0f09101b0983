#pragma once
// Gated DeltaNet, a linear attention.

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

#include "tessera/nn/block.hpp"
#include "tessera/nn/delta_net_config.hpp"
#include "tessera/nn/linear.hpp"
#include "tessera/nn/norm.hpp"
#include "tessera/tensor/recurrence.hpp"
#include "tessera/tensor/reshape.hpp"

namespace tessera {
namespace detail {

/// `x` with its length whole, and with the axes that split that on its heads instead.
constexpr Verdict whole_length_rule(const Layout& x) {
  return {x.with_axes("length", {}).with_axes("heads", x.axes_of("heads") | x.axes_of("length"))};
}

}  // namespace detail

/// What a `GatedDeltaNet` is built from. `width` must be set.
struct GatedDeltaNetOptions {
  std::int64_t width = 0;      ///< The hidden size.
  DeltaNetConfig sizes{};      ///< Its heads and its convolution.
  float norm_epsilon = 1e-6F;  ///< The epsilon of the norm on each head's output.
  LinearOptions linear{};      ///< The options of all its projections.
};

/// The linear attention of Qwen3-Next and Qwen3.5: a short convolution, the gated delta rule, and a gated norm.
///
/// `tensor` splits the heads, and must divide the key heads. A recurrence needs whole rows, so around it the ranks
/// along `context` trade their positions for heads.
template <Real T, class Rules = DefaultRules>
class GatedDeltaNet {
 public:
  using InputSpec = BlockInputSpec<Rules>;  ///< What the stream must be resharded to first.

  /// Throws `InputError` unless the key heads divide the value heads and fit the mesh.
  GatedDeltaNet(Rank& rank, const GatedDeltaNetOptions& options)
      : sizes_(fitting(rank, options.sizes)),
        q_(rank, {uneven(sizes_.key_heads), sizes_.key_dim}, {options.width}, options.linear),
        k_(rank, {uneven(sizes_.key_heads), sizes_.key_dim}, {options.width}, options.linear),
        v_(rank, {sizes_.value_heads, sizes_.value_dim}, {options.width}, options.linear),
        z_(rank, {sizes_.value_heads, sizes_.value_dim}, {options.width}, options.linear),
        b_(rank, {sizes_.value_heads}, {options.width}, options.linear),
        a_(rank, {sizes_.value_heads}, {options.width}, options.linear),
        conv_q_(make_taps(rank, uneven(sizes_.key_heads), sizes_.key_dim, options.linear.deviation)),
        conv_k_(make_taps(rank, uneven(sizes_.key_heads), sizes_.key_dim, options.linear.deviation)),
        conv_v_(make_taps(rank, sizes_.value_heads, sizes_.value_dim, options.linear.deviation)),
        log_rate_(
            rank, {sizes_.value_heads},
            {.kind = ParameterKind::bias, .quantile = [](double share) { return std::log(0.01 + 15.99 * share); }}),
        step_bias_(rank, {sizes_.value_heads}, {.kind = ParameterKind::scale}),
        norm_(rank, sizes_.value_dim, options.norm_epsilon),
        out_(rank, {options.width}, {sizes_.value_heads, sizes_.value_dim}, options.linear) {}

  /// The block's output, to be added to the stream. It reads only the options' segments and cache.
  TensorIn<T, StreamSpec<Rules>> operator()(const TensorIn<T, InputSpec>& x,
                                            const AttentionOptions& options = {}) const {
    const RecurrenceOptions start{options.segments, options.cache};
    const auto [plain_q, plain_k, plain_v, z, b, a] =
        project_each<Heads, Heads, Heads, Heads, PerHead, PerHead>(x, std::tie(q_, k_, v_, z_, b_, a_));
    const auto q = causal_convolution(reshard<Keys>(plain_q), conv_q_.template as<Taps>(), start);
    const auto k = causal_convolution(reshard<Keys>(plain_k), conv_k_.template as<Taps>(), start);
    const auto values = reshard<Values>(by_key_head(plain_v));
    const auto v = causal_convolution(values, by_key_head(materialize<float>(conv_v_.template as<Taps>())), start);

    const auto beta = sigmoid(cast<float>(b));
    const auto step = softplus(cast<float>(a) + per_head(step_bias_));
    const auto log_decay = step * -exp(per_head(log_rate_));
    const auto mixed =
        delta_rule(q, k, v, reshard<Gates>(by_key_head(log_decay)), reshard<Gates>(by_key_head(beta)), start);

    const auto heads = merge<"heads members", "heads">(reshard<Grouped>(mixed));
    return project<StreamSpec<Rules>>(detail::swiglu_for_product(z, norm_(heads)), out_);
  }

  /// Names each projection and convolution apart. Files fuse them, in ways that would not let the heads be split.
  void visit(ParameterVisitor& visitor) const {
    visitor("in_proj_q", q_);
    visitor("in_proj_k", k_);
    visitor("in_proj_v", v_);
    visitor("in_proj_z", z_);
    visitor("in_proj_b", b_);
    visitor("in_proj_a", a_);
    visitor("conv_q.weight", conv_q_);
    visitor("conv_k.weight", conv_k_);
    visitor("conv_v.weight", conv_v_);
    visitor("A_log", log_rate_);
    visitor("dt_bias", step_bias_);
    visitor("norm", norm_);
    visitor("out_proj", out_);
  }

 private:
  using Heads = InUse<Rules, "batch length heads head_dim">;
  using PerHead = InUse<Rules, "batch length heads">;
  using Grouped = InUse<Rules, "batch length heads members head_dim">;
  using Taps = Shared<Rules, "heads head_dim taps">;
  // Resharding to these three is an all-to-all over `context`.
  using Keys = detail::Derived<Rules, detail::whole_length_rule, Heads>;
  using Values = detail::Derived<Rules, detail::whole_length_rule, Grouped>;
  using Gates = detail::Derived<Rules, detail::whole_length_rule, InUse<Rules, "batch length heads members">>;
  using StoredTaps = Parameter<Stored<Rules, "heads head_dim taps">>;
  using StoredPerHead = Parameter<Stored<Rules, "heads">>;

  static DeltaNetConfig fitting(Rank& rank, const DeltaNetConfig& sizes) {
    if (sizes.key_heads < 1 || sizes.value_heads < 1 || sizes.value_heads % sizes.key_heads != 0) {
      throw InputError("gated delta net: the " + std::to_string(sizes.value_heads) +
                       " value heads are no multiple of " + std::to_string(sizes.key_heads) + " key heads");
    }
    require_fit("a gated delta net", rank.mesh(), InUse<Rules, "heads">::layout.with_names({"key_heads"}),
                {sizes.key_heads});
    return sizes;
  }

  StoredTaps make_taps(Rank& rank, Extent heads, std::int64_t width, float deviation) const {
    return {rank, {heads, width, sizes_.taps}, {.deviation = deviation, .operation = Operation::none}};
  }

  static auto per_head(const StoredPerHead& parameter) {
    return materialize<float>(parameter.template as<Shared<Rules, "heads">>());
  }

  /// Value heads, under the key head that they read. Any number of ranks can then share out the key heads.
  auto by_key_head(const auto& x) const {
    return split<"heads", "heads members">(x, {uneven(sizes_.key_heads), sizes_.value_heads / sizes_.key_heads});
  }

  DeltaNetConfig sizes_;
  Linear<Rules, "heads head_dim", "embed"> q_, k_, v_, z_;
  Linear<Rules, "heads", "embed"> b_, a_;
  StoredTaps conv_q_, conv_k_, conv_v_;
  StoredPerHead log_rate_, step_bias_;
  RmsNorm<Rules, "head_dim"> norm_;
  Linear<Rules, "embed", "heads head_dim"> out_;
};

}  // namespace tessera
