#pragma once
// The interface from `launch` to its MPI implementation, or to the stub of a build without MPI. It needs no mpi.h.

#include <functional>

#include "tessera/runtime/launch.hpp"

namespace tessera::detail::mpi {

/// `launch` on `MPI_COMM_WORLD`, after initialising MPI if nobody has.
void launch_on_world(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

}  // namespace tessera::detail::mpi
