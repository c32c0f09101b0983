#include "tessera/nn/router.hpp"

#include <numeric>
#include <utility>

namespace tessera {

RouterState::RouterState(Rank& rank, std::int64_t experts, bool biased)
    : experts_(experts), counts_(std::make_shared<std::optional<ShardedTensor<std::int32_t, Auto>>>()) {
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

ExpertLoad RouterState::finish_step(float bias_rate) const {
  ExpertLoad load(experts_, 0);
  const auto counts = std::exchange(*counts_, std::nullopt);
  if (!counts) return load;
  const Array summed = detail::gather(counts->untyped());
  Rank& rank = counts->rank();
  if (rank.device().holds_values()) std::ranges::copy(rank.device().download<std::int32_t>(summed), load.begin());
  if (!bias_ || bias_rate == 0) return load;

  // The comparison with the mean is made in integers, so that no update is lost or reversed.
  const std::int64_t total = std::accumulate(load.begin(), load.end(), std::int64_t{0});
  std::vector<float> moves;
  for (const std::int64_t count : load)
    moves.push_back(count * experts_ < total ? bias_rate : count * experts_ > total ? -bias_rate : 0);
  bias_->assign(bias_->value() + distribute(rank, bias_->layout(), bias_->shape(), moves));
  return load;
}

}  // namespace tessera
