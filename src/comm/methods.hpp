#pragma once
// How the transports between processes carry out each exchange. The planner asks the same functions.

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

enum class Method : std::uint8_t {
  pairwise,     ///< Each member sends to every other.
  ordered_sum,  ///< The terms travel as they are, and their receiver adds them in the members' order.
  relayed,      ///< Along a ring or a tree, so that a member talks to a few others only.
};

Method nccl_method(const Exchange& exchange, bool several_hosts, bool unordered_sums);
Method mpi_method(const Exchange& exchange);

/// Whether an ordered all-reduce on GPUs is a reduce-scatter and an all-gather. Otherwise all members get every term.
bool nccl_sums_in_parts(const Exchange& exchange);
/// Room for the terms that this member of an ordered sum on GPUs adds up.
Array room_for_terms(const Exchange& exchange, Device& device);

/// Whether a relayed all-reduce under MPI is so small that a tree's few hops beat a ring's bandwidth.
bool mpi_sums_in_tree(const Exchange& exchange);

/// What `Transport::hosts` gives, from anything that tells each rank's host from the others.
template <class Id>
std::vector<int> numbered_hosts(const std::vector<Id>& ids) {
  std::map<Id, int> numbers;
  std::vector<int> hosts;
  hosts.reserve(ids.size());
  for (const Id& id : ids) hosts.push_back(numbers.try_emplace(id, static_cast<int>(numbers.size())).first->second);
  return numbers.size() > 1 ? hosts : std::vector<int>();
}

}  // namespace tessera::detail
