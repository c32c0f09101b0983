#pragma once
// A gather or a sum as calls of MPI's collectives.
//
// All but small sums use the blocking ones. Of Open MPI's others, the gather sends to every member, and the
// reduce-scatter passes through one.

#include <mpi.h>

#include <span>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// Returns when this member's output is ready. `ranks` are the group's, in the order that `communicator` has them.
void call_collective(const Exchange& exchange, MPI_Comm communicator, std::span<const int> ranks);

}  // namespace tessera::detail::mpi
