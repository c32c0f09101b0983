#include "parameter/fsdp_prefetcher.hpp"

namespace tessera::detail {

Prefetcher& Prefetcher::of(Rank& rank) {
  std::shared_ptr<Prefetcher>& own = rank.tape().prefetcher;
  if (!own) own = std::make_shared<Prefetcher>();
  return *own;
}

Array Prefetcher::fetch(const std::shared_ptr<const Gather>& gather, std::uint64_t pass) {
  if (pass != pass_) {
    order_.resize(position_);
    started_.clear();
    position_ = 0;
    pass_ = pass;
  }
  if (position_ == order_.size() || order_[position_].lock() != gather) {
    order_.resize(position_);
    started_.clear();
    if (position_ == longest_order) return start_move(gather->source(), gather->to)();
    order_.push_back(gather);
  }
  while (started_.size() <= lookahead && position_ + started_.size() < order_.size()) {
    const auto next = order_[position_ + started_.size()].lock();
    if (!next) break;
    started_.push_back(start_move(next->source(), next->to));
  }
  const Arrival arrival = std::move(started_.front());
  started_.pop_front();
  ++position_;
  return arrival();
}

}  // namespace tessera::detail
