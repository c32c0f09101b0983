#pragma once
// Between `launch` and its MPI half, or the stand-in for that. It does not need mpi.h.

#include <functional>

#include "tessera/runtime/launch.hpp"

namespace tessera::detail::mpi {

/// `launch` on `MPI_COMM_WORLD`, after initialising MPI if nobody has.
void launch_on_world(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

}  // namespace tessera::detail::mpi
