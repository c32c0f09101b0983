#include "comm/mpi/relay_steps.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "comm/methods.hpp"
#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail::mpi {
namespace {

/// The members in the order of their hosts, as one of them sees them.
class Ring {
 public:
  Ring(const Exchange& exchange, std::span<const int> hosts) : group_(exchange.group), members_(group_.size()) {
    std::iota(members_.begin(), members_.end(), 0);
    std::ranges::stable_sort(members_, {}, [&](int member) { return hosts[group_[member]]; });
    own_ = static_cast<int>(std::ranges::find(members_, exchange.member) - members_.begin());
  }

  int size() const { return static_cast<int>(members_.size()); }
  int own_place() const { return own_; }
  /// The member so many places further on, and its rank.
  int member(int ahead) const { return members_[((own_ + ahead) % size() + size()) % size()]; }
  int rank(int ahead) const { return group_[member(ahead)]; }

 private:
  const std::vector<int>& group_;
  std::vector<int> members_;
  int own_;
};

/// `array` cut into `counts`, or evenly if there are none.
std::vector<Array> cut_for(const Ring& ring, const Array& array, const std::vector<std::int64_t>& counts) {
  if (!counts.empty()) return parts_of(array, counts);
  std::vector<Array> parts(ring.size());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = even_part(array, parts.size(), i);
  return parts;
}

/// Each part goes round, gains a term at each member, and ends at its owner. `sums` is where each stops over.
void add_ring_sums(const Ring& ring, const std::vector<Array>& terms, const std::vector<Array>& sums,
                   std::vector<RelayStep>& steps) {
  for (int hop = 1; hop < ring.size(); ++hop) {
    const int out = ring.member(-hop), in = ring.member(-hop - 1);
    steps.push_back({ring.rank(1), hop == 1 ? terms[out] : sums[out], ring.rank(-1), sums[in], terms[in], sums[in]});
  }
}

void add_ring_gather(const Ring& ring, const std::vector<Array>& parts, std::vector<RelayStep>& steps) {
  for (int hop = 0; hop + 1 < ring.size(); ++hop)
    steps.push_back({ring.rank(1), parts[ring.member(-hop)], ring.rank(-1), parts[ring.member(-hop - 1)]});
}

/// A binomial tree up to the first place, and down again.
void add_tree(const Ring& ring, const Array& total, const Array& term, std::vector<RelayStep>& steps) {
  int reach = 1;
  for (; reach < ring.size() && ring.own_place() % (2 * reach) == 0; reach *= 2) {
    if (ring.own_place() + reach < ring.size())
      steps.push_back({.from = ring.rank(reach), .received = term, .addend = total, .sum = total});
  }
  if (ring.own_place() > 0) {
    steps.push_back({.to = ring.rank(-reach), .sent = total});
    steps.push_back({.from = ring.rank(-reach), .received = total});
  }
  for (reach /= 2; reach > 0; reach /= 2) {
    if (ring.own_place() + reach < ring.size()) steps.push_back({.to = ring.rank(reach), .sent = total});
  }
}

/// Two buffers take turns, since a part is sent on while the next arrives.
std::vector<Array> stopovers(const Ring& ring, const Exchange& exchange, Device& device) {
  const Dims widest{std::ranges::max(exchange.input_counts)};
  const std::array rooms{device.empty(exchange.input.dtype(), widest), device.empty(exchange.input.dtype(), widest)};
  std::vector<Array> sums(ring.size());
  for (int behind = 1; behind < ring.size(); ++behind)
    sums[ring.member(-behind)] = rooms[behind % 2].flat_part(0, exchange.input_counts[ring.member(-behind)]);
  sums[exchange.member] = exchange.output;
  return sums;
}

}  // namespace

RelayPlan plan_relay(const Exchange& exchange, std::span<const int> hosts, Device& device) {
  const Ring ring(exchange, hosts);
  const Array input = exchange.input.flat_part(0, exchange.input.size());
  const Array output = exchange.output.flat_part(0, exchange.output.size());
  RelayPlan plan{{}, {ring.rank(1), ring.rank(-1)}};
  if (exchange.kind == Collective::reduce_scatter) {
    add_ring_sums(ring, parts_of(input, exchange.input_counts), stopovers(ring, exchange, device), plan.steps);
  } else if (mpi_sums_in_tree(exchange)) {
    device.run(kernels::Copy{input.view(), output.view()});
    add_tree(ring, output, device.empty(output.dtype(), output.shape()), plan.steps);
  } else {
    const std::vector<Array> parts = cut_for(ring, output, exchange.output_counts);
    if (exchange.kind == Collective::all_reduce) {
      add_ring_sums(ring, cut_for(ring, input, {}), parts, plan.steps);
    } else {
      device.run(kernels::Copy{input.view(), parts[exchange.member].view()});
    }
    add_ring_gather(ring, parts, plan.steps);
  }
  for (const RelayStep& step : plan.steps) {
    for (const int peer : {step.to, step.from}) {
      if (peer >= 0 && std::ranges::count(plan.peers, peer) == 0) plan.peers.push_back(peer);
    }
  }
  return plan;
}

}  // namespace tessera::detail::mpi
