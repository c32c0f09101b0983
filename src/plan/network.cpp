#include "plan/network.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tessera::detail {
namespace {

/// NCCL's buffers, as its source sizes them for NVLink H100s: for a communicator's rings and trees, and for each
/// channel to a peer that it sends to directly.
constexpr std::int64_t communicator_bytes = std::int64_t{384} << 20, channel_bytes = std::int64_t{12} << 20;
/// The channels to each peer, if the communicator lies within a node and if not.
constexpr std::int64_t channels_in_node = 32, channels_between_nodes = 2;

/// The bytes that this member sends straight to another.
double bytes_for(const Exchange& exchange, std::size_t member, bool on_gpu) {
  const Array& array = exchange.input ? exchange.input : exchange.output;
  const auto whole = static_cast<double>(array.bytes());
  if (!exchange.input_counts.empty())
    return static_cast<double>(exchange.input_counts[member] * size_of(array.dtype()));
  const bool in_parts = on_gpu ? nccl_sums_in_parts(exchange) : exchange.kind == Collective::all_reduce;
  return in_parts ? 2 * whole / static_cast<double>(exchange.group.size()) : whole;
}

/// The hops of an all-reduce up and down a tree of nodes. One within a node counts as half.
double tree_hops(double nodes, double near) { return 2 * (std::ceil(std::log2(nodes)) + (near - 1) / 2); }

}  // namespace

TransferCost cost_of(const Exchange& exchange, Method method, const Hardware& hardware) {
  const bool on_gpu = hardware.kind == DeviceKind::cuda;
  const int node = exchange.group[exchange.member] / hardware.devices_per_node;
  TransferCost cost;
  double inside = 0, outside = 0;
  for (std::size_t member = 0; member < exchange.group.size(); ++member) {
    if (std::cmp_equal(member, exchange.member)) continue;
    const bool is_near = exchange.group[member] / hardware.devices_per_node == node;
    ++(is_near ? cost.near_peers : cost.far_peers);
    if (method != Method::relayed) (is_near ? inside : outside) += bytes_for(exchange, member, on_gpu);
  }
  const auto members = static_cast<double>(exchange.group.size()), near = static_cast<double>(cost.near_peers + 1);
  const double nodes = std::ceil(members / near), rounds = exchange.kind == Collective::all_reduce ? 2 : 1;
  double hops = rounds * std::ceil(std::log2(members));
  if (method == Method::relayed) {
    const Array& whole = exchange.kind == Collective::all_gather ? exchange.output : exchange.input;
    const double ring = rounds * static_cast<double>(whole.bytes()) * (members - 1) / members;
    inside = near > 1 ? ring : 0;
    // NCCL runs a ring through each port of a node, and MPI's transport one in all.
    outside = nodes == 1 ? 0 : on_gpu ? ring / near : ring;
    const bool in_tree = on_gpu ? exchange.kind == Collective::all_reduce : mpi_sums_in_tree(exchange);
    hops = in_tree ? tree_hops(nodes, near) : rounds * (nodes - 1 + (members - nodes) / 2);
  }
  cost.latency = hops * hardware.latency_seconds;
  cost.in_node = inside / hardware.node_bytes_per_s / hardware.efficiency;
  cost.on_network = outside / hardware.network_bytes_per_s / hardware.efficiency;
  return cost;
}

Network::Network(const Hardware& hardware, int ranks) : hardware_(hardware), ranks_(ranks) {
  for (int rank = 0; ranks > hardware.devices_per_node && rank < ranks; ++rank)
    hosts_.push_back(rank / hardware.devices_per_node);
}

Method Network::method_of(const Exchange& exchange) const {
  return hardware_.kind == DeviceKind::cuda ? nccl_method(exchange, !hosts_.empty(), hardware_.unordered_sums)
                                            : mpi_method(exchange);
}

std::shared_ptr<const double> Network::start(const Exchange& exchange, double now) {
  const Method method = method_of(exchange);
  const TransferCost cost = cost_of(exchange, method, hardware_);
  note_communicator(exchange, method, cost);
  std::deque<Sending>& own = lanes_[static_cast<std::size_t>(exchange.lane)];
  // On GPUs the ranks first compare their sizes, which waits for the lane but not for the input.
  const auto near = static_cast<double>(cost.near_peers + 1);
  const double nodes = std::ceil(static_cast<double>(exchange.group.size()) / near);
  const double check = hardware_.kind == DeviceKind::cuda ? tree_hops(nodes, near) * hardware_.latency_seconds : 0;
  const double begin = std::max(now, (own.empty() ? 0 : *own.back().end) + check);

  Sending sending{nullptr, std::max(cost.in_node, cost.on_network), cost.on_network > cost.in_node};
  double end = begin + cost.latency + sending.seconds;
  for (std::deque<Sending>& lane : lanes_) {
    while (lane.size() > 1 && *lane.front().end <= now) lane.pop_front();
    double delay = 0;
    for (const Sending& other : lane) {
      if (&lane == &own || *other.end <= begin) continue;
      if (other.on_network == sending.on_network)
        delay += std::min({other.seconds, *other.end - begin, sending.seconds - delay});
      *other.end += delay;
    }
    end += delay;
  }
  sending.end = std::make_shared<double>(end);
  return own.emplace_back(std::move(sending)).end;
}

double Network::idle_from() const {
  double last = 0;
  for (const std::deque<Sending>& lane : lanes_) last = std::max(last, lane.empty() ? 0 : *lane.back().end);
  return last;
}

void Network::note_communicator(const Exchange& exchange, Method method, const TransferCost& cost) {
  auto found = std::ranges::find_if(communicators_, [&](const NcclCommunicator& other) {
    return other.axes == exchange.axes && other.lane == exchange.lane;
  });
  if (found == communicators_.end()) found = communicators_.insert(found, {exchange.axes, exchange.lane});
  const bool is_small_sum = exchange.kind == Collective::all_reduce && !nccl_sums_in_parts(exchange);
  if (method == Method::relayed || is_small_sum) return;
  const std::int64_t channels = cost.far_peers > 0 ? channels_between_nodes : channels_in_node;
  found->pairwise_bytes =
      std::max(found->pairwise_bytes, (cost.near_peers + cost.far_peers) * channels * channel_bytes);
}

std::int64_t Network::reserved_bytes() const {
  std::int64_t bytes = ranks_ > 1 ? 2 * channel_bytes * std::llround(std::ceil(std::log2(ranks_))) : 0;  // For control.
  for (const NcclCommunicator& communicator : communicators_) bytes += communicator_bytes + communicator.pairwise_bytes;
  return bytes;
}

}  // namespace tessera::detail
