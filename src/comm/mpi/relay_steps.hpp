#pragma once
// Gathers and sums between hosts, as rings and trees.
//
// MPI's own collectives do not serve here. The blocking ones have no deadline. Of the others, Open MPI 4's gather sends
// to every member, and its reduce-scatter goes through one of them.

#include <span>
#include <vector>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// A send and a receive at once, either of which may be absent, and then perhaps `sum = received + addend`.
struct RelayStep {
  int to = -1;
  Array sent{};
  int from = -1;
  Array received{};
  Array addend{}, sum{};
};

struct RelayPlan {
  std::vector<RelayStep> steps;
  /// The ranks that it exchanges with. Its neighbours in the ring are always among them, so any disagreement in the
  /// group shows between two peers.
  std::vector<int> peers;
};

/// This member's steps. The ring passes through each host once. `device` makes the buffers, and the first copies.
RelayPlan plan_relay(const Exchange& exchange, std::span<const int> hosts, Device& device);

}  // namespace tessera::detail::mpi
