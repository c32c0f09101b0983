#pragma once
// Between `launch` and its MPI half, or the stand-in for that. It does not need mpi.h.

#include <functional>

#include "tessera/runtime/launch.hpp"

namespace tessera::detail {

/// Throws `InputError` unless the options suit a process that runs `ranks_here` ranks.
void check_launch(const LaunchOptions& options, int ranks_here);

/// Throws `InputError` unless there is one process for each rank.
void check_process_count(const Mesh& mesh, int processes);

namespace mpi {

/// `launch` on `MPI_COMM_WORLD`, after initialising MPI if nobody has.
void launch_on_world(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

}  // namespace mpi
}  // namespace tessera::detail
