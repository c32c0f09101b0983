#include "tessera/nn/router.hpp"

#include <numeric>
#include <utility>

#include "tensor/movement.hpp"

namespace tessera {

RouterState::RouterState(Rank& rank, std::int64_t experts, bool biased)
    : rank_(&rank),
      experts_(experts),
      counts_(std::make_shared<std::optional<ShardedTensor<std::int32_t, Auto>>>()),
      summed_(std::make_shared<std::function<ExpertLoad()>>()) {
  if (!biased) return;
  bias_.emplace(rank, Layout({"options"}), Shape{experts_}, ParameterOptions{.kind = ParameterKind::state});
}

void RouterState::count(const ShardedTensor<std::int32_t, Auto>& counts) const {
  auto& total = *counts_;
  total = total ? ShardedTensor<std::int32_t, Auto>(
                      detail::trusted, detail::binary(detail::BinaryOp::add, total->untyped(), counts.untyped()))
                : counts;
}

std::function<void()> RouterState::defer_counts(const std::vector<RouterState>& routers,
                                                const std::function<void()>& pass) {
  std::vector<std::optional<ShardedTensor<std::int32_t, Auto>>> held(routers.size());
  const auto swap_counts = [&] {
    for (std::size_t i = 0; i < routers.size(); ++i) routers[i].counts_->swap(held[i]);
  };
  swap_counts();
  try {
    pass();
  } catch (...) {
    swap_counts();
    throw;
  }
  swap_counts();
  return [routers, held = std::move(held)] {
    for (std::size_t i = 0; i < routers.size(); ++i) {
      if (held[i]) routers[i].count(*held[i]);
    }
  };
}

void RouterState::start_sums(const std::vector<RouterState>& routers) {
  std::vector<std::pair<const RouterState*, detail::Value>> terms;
  std::int64_t size = 0;
  for (const RouterState& router : routers) {
    if (*router.summed_) continue;
    // Every pipeline stage learns every router's load.
    if (!*router.counts_ && router.rank_->mesh().stages() > 1)
      *router.counts_ = zeros<std::int32_t, P<"options">>(*router.rank_, {router.experts_});
    if (!*router.counts_) continue;
    const detail::Value counts = std::exchange(*router.counts_, std::nullopt).value().untyped();
    const Layout pending = Layout(counts.layout().names()).with_unreduced(counts.rank().mesh().axes_within_stage());
    terms.emplace_back(&router, detail::moved(counts, pending));
    size += router.experts_;
  }
  if (terms.empty()) return;
  Rank& rank = terms[0].second.rank();
  const Array own = rank.device().empty(DType::int32, {size});
  std::int64_t first = 0;
  for (const auto& [router, counts] : terms) {
    const Array local = counts.local();
    rank.device().run(detail::kernels::Copy{local.view(), own.flat_part(first, router->experts_).view(local.shape())});
    first += router->experts_;
  }
  const auto sums = rank.device().start_read(rank.communicator().all_reduce(own, rank.mesh().active_axes()).wait());
  first = 0;
  for (const auto& [router, counts] : terms) {
    *router->summed_ = [sums, first, count = router->experts_] {
      const std::vector<std::int32_t> all = sums.get<std::int32_t>();
      return ExpertLoad(all.begin() + first, all.begin() + first + count);
    };
    first += router->experts_;
  }
}

ExpertLoad RouterState::finish_step(float bias_rate) const {
  start_sums({*this});
  const auto summed = std::exchange(*summed_, nullptr);
  ExpertLoad load = summed ? summed() : ExpertLoad(experts_, 0);
  if (!summed) return load;
  if (!bias_ || bias_rate == 0 || !bias_->is_on_this_stage()) return load;

  // The comparison with the mean is made in integers, so that no update is lost or reversed.
  const std::int64_t total = std::accumulate(load.begin(), load.end(), std::int64_t{0});
  std::vector<float> moves;
  for (const std::int64_t count : load)
    moves.push_back(count * experts_ < total ? bias_rate : count * experts_ > total ? -bias_rate : 0);
  bias_->assign(bias_->value() + distribute(bias_->rank(), bias_->layout(), bias_->shape(), moves));
  return load;
}

}  // namespace tessera
