#pragma once
// The sparse block: tokens go to the experts that the router chose, and come back weighted.

#include <tessera/quant/grouped.hpp>
#include <tessera/tensor/dispatch.hpp>

#include "operation.hpp"
#include "router.hpp"

namespace custom_moe {

class Mixture {
 public:
  // `experts` tells recipes that these are grouped products, and has files hold a tensor for each expert.
  Mixture(Rank& rank, const Sizes& sizes)
      : experts_(sizes.experts),
        router_(rank, sizes),
        gate_(rank, {experts_, sizes.hidden, sizes.width}, {.experts = ExpertStorage{"gate"}}),
        up_(rank, {experts_, sizes.hidden, sizes.width}, {.experts = ExpertStorage{"up"}}),
        down_(rank, {experts_, sizes.width, sizes.hidden}, {.experts = ExpertStorage{"down"}}) {}

  Stream operator()(const Stream& x, const Pass& pass) const {
    // The stream splits its positions over `tensor`, and a block does not: resharding to these gathers them.
    using Choices = Shared<Rules, "batch length choice">;
    using Input = BlockInputSpec<Rules>;

    const auto [choices, weights] = router_(x, pass);
    const auto routing = plan_dispatch<InUse<Rules, "experts">>(reshard<Choices>(choices), experts_);
    const auto rows = dispatch(reshard<Input>(x), routing);  // An all-to-all over `expert`.

    const auto gate = gmm(rows, gate_.as<Shared<Rules, "experts hidden embed">>(), routing.sizes());
    const auto up = gmm(rows, up_.as<Shared<Rules, "experts hidden embed">>(), routing.sizes());
    const auto hidden = apply_elementwise(GeGlu{}, gate, up);
    const auto results = gmm(hidden, down_.as<Shared<Rules, "experts embed hidden">>(), routing.sizes());

    const auto terms = combine(results, reshard<Choices>(weights), routing);  // The all-to-all back.
    return reshard<StreamSpec<Rules>>(terms);                                 // A reduce-scatter over `tensor`.
  }

  const CosineRouter& router() const { return router_; }

  void visit(ParameterVisitor& visitor) const {
    visitor("router", router_);
    visitor("experts.gate.weight", gate_);
    visitor("experts.up.weight", up_);
    visitor("experts.down.weight", down_);
  }

 private:
  std::int64_t experts_;
  CosineRouter router_;
  Parameter<Stored<Rules, "experts hidden embed">> gate_, up_;
  Parameter<Stored<Rules, "experts embed hidden">> down_;
};

}  // namespace custom_moe
