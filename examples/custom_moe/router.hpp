#pragma once
// A router of your own.

#include <tessera/nn/router.hpp>
#include <utility>

#include "rules.hpp"
#include "sizes.hpp"

namespace custom_moe {

/// Projects a token to a few dimensions, and chooses the experts whose centres point most nearly its way.
class CosineRouter {
 public:
  CosineRouter(Rank& rank, const Sizes& sizes)
      : top_k_(sizes.top_k),
        projection_(rank, {sizes.latent, sizes.width}, {.operation = Operation::router}),
        // The centres are normalised before their product, so no recipe can apply to them as they are stored.
        centres_(rank, {sizes.experts, sizes.latent}, {.deviation = 0.1F, .operation = Operation::none}),
        state_(rank, sizes.experts, /*biased=*/true) {}

  /// Each token's experts, and their weights.
  auto operator()(const Stream& x, const Pass& pass) const {
    const auto tokens = einsum<"batch length latent">(x, projection_.as<Shared<Rules, "latent embed">>());
    const auto centres = materialize<float>(centres_.as<Shared<Rules, "options latent">>());
    const auto cosines = einsum<"batch length options">(unit(tokens), unit(centres));
    const auto [choices, counts] = top_k<"choice">(cosines, top_k_, {.bias = state_.bias()->value()});
    if (pass.training) state_.count(counts);
    return std::pair(choices, softmax<"choice">(take_along(cosines, choices) / temperature));
  }

  /// The load, and the bias that evens it out.
  const RouterState& state() const { return state_; }

  void visit(ParameterVisitor& visitor) const {
    visitor("projection.weight", projection_);
    visitor("centres", centres_);
    visitor("bias", state_.bias());
  }

 private:
  static constexpr float temperature = 0.3F;

  template <class Spec>
  static ShardedTensor<float, Spec> unit(const ShardedTensor<float, Spec>& x) {
    return x * rsqrt(sum<"latent">(x * x) + 1e-12F);
  }

  std::int64_t top_k_;
  Parameter<Stored<Rules, "latent embed">> projection_;
  Parameter<Stored<Rules, "options latent">> centres_;
  RouterState state_;
};

}  // namespace custom_moe
