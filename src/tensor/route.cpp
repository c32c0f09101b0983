#include "tensor/route.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace tessera::detail {
namespace {

/// How many consecutive members of a group share each host. It is the whole group unless all hosts have equally many.
int members_per_host(Rank& rank, const Axes& axes) {
  const std::span<const int> hosts = rank.communicator().transport().hosts();
  const int size = rank.mesh().size_of(axes);
  if (hosts.empty()) return size;
  const std::vector<int> group = rank.mesh().group(rank.index(), axes);
  const auto each =
      static_cast<int>(std::ranges::count(group, hosts[group[0]], [&](int member) { return hosts[member]; }));
  for (int i = 1; i < size; ++i) {
    if ((hosts[group[i]] != hosts[group[i - 1]]) != (i % each == 0)) return size;
  }
  return size % each == 0 ? each : size;
}

std::vector<int> members_from(int first, int count, int step) {
  std::vector<int> members(count);
  for (int i = 0; i < count; ++i) members[i] = first + i * step;
  return members;
}

/// The hosts that a token needs on average, if its k experts are any of all alike.
double hosts_per_token(std::int64_t experts, std::int64_t hosts, std::int64_t k) {
  const std::int64_t elsewhere = experts - experts / hosts;
  double missed = 1;
  for (std::int64_t i = 0; i < std::min(k, elsewhere + 1); ++i)
    missed *= static_cast<double>(elsewhere - i) / static_cast<double>(experts - i);
  return static_cast<double>(hosts) * (1 - missed);
}

}  // namespace

Route::Route(const Value& choices, const Form& experts, Legs legs)
    : choices_(choices.form()),
      experts_(experts),
      exchange_axes_(experts.layout.splitting() & choices.layout().splitting()) {
  Rank& rank = choices.rank();
  const std::int64_t k = choices_.shape.back().size, all = experts.shape[0].size, each = experts.box().extents[0];
  const Array keys = choices.local().reshaped({choices.local().size() / k, k});
  const int members = rank.mesh().size_of(exchange_axes_);
  const int near = legs == Legs::by_host && k > 1 && members > 1 ? members_per_host(rank, exchange_axes_) : members;
  if (near == members || near * each == 1) {
    const std::int64_t first = exchange_axes_.empty() ? experts.box().origin[0] : 0;
    to_experts_.emplace(rank, keys, Leg::Servers{exchange_axes_, members_from(0, members, 1), first, each, all},
                        Leg::Balance{keys.size(), all});
    return;
  }

  const int hosts = members / near, own = rank.mesh().index_in_group(rank.index(), exchange_axes_);
  const int first_near = own / near * near;
  keys_ = keys;
  on_own_host_ = near == 1
                     ? Leg::Servers{{}, {0}, own * each, each, all}
                     : Leg::Servers{exchange_axes_, members_from(first_near, near, 1), first_near * each, each, all};
  const Array wanted = rank.device().empty(DType::int32, keys.shape());
  rank.device().run(kernels::DistinctGroups{keys.view(), wanted.view(), near * each, hosts});
  const double rows = static_cast<double>(keys.shape()[0]) * hosts_per_token(all, hosts, k);
  to_hosts_.emplace(rank, wanted, Leg::Servers{exchange_axes_, members_from(own % near, hosts, near), 0, 1, hosts + 1},
                    Leg::Balance{std::llround(rows), hosts});
}

Leg& Route::to_experts() {
  if (to_experts_) return *to_experts_;
  const Leg::Balance balance{keys_.size(), std::ssize(on_own_host_.members) * on_own_host_.keys_each};
  return to_experts_.emplace(*choices_.rank, to_hosts_.value().start_outward(keys_).wait(), on_own_host_, balance);
}

Arrival Route::relayed(const Array& tokens, const std::function<Transfer(Leg&, const Array&)>& start_last) {
  Leg& last = to_experts();
  if (!to_hosts_) return [transfer = start_last(last, tokens)]() mutable { return transfer.wait(); };
  return [transfer = to_hosts_->start_outward(tokens), &last, start_last, is_last = false]() mutable {
    if (!std::exchange(is_last, true)) transfer = start_last(last, transfer.wait());
    return transfer.wait();
  };
}

Arrival Route::start_outward(const Array& tokens) {
  return relayed(tokens, [](Leg& leg, const Array& rows) { return leg.start_outward(rows); });
}

Arrival Route::start_assignments_outward(const Array& values) {
  return relayed(values, &Leg::start_assignments_outward);
}

Arrival Route::start_summing_homeward(const Array& rows) {
  Leg* leg = &to_experts();
  Transfer transfer = leg->start_homeward(rows);
  if (to_hosts_) {
    transfer = to_hosts_->start_homeward(leg->summed(transfer.wait()));
    leg = &*to_hosts_;
  }
  return [transfer, leg]() mutable { return leg->summed(transfer.wait()); };
}

Array Route::assignments_home(const Array& rows) {
  Leg& last = to_experts();
  Device& device = choices_.device();
  const Array returned = last.start_homeward(rows).wait();
  const std::int64_t count = last.places().size();
  Array values = device.empty(rows.dtype(), last.places().shape());
  device.run(kernels::GatherRows{returned.view(), last.places().view({count}), std::nullopt, values.view({count, 1})});
  return to_hosts_ ? to_hosts_->summed(to_hosts_->start_homeward(values).wait()) : values;
}

}  // namespace tessera::detail
