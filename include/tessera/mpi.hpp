#pragma once
// For programs that use MPI themselves. They link MPI too, and need a tessera that was built with it.

#include <mpi.h>

#include <functional>

#include "tessera/runtime/launch.hpp"

namespace tessera {

/// Runs `program` as the rank of `mesh` that this process has in `communicator`, and returns when all its processes
/// have. Failures are reported as by the other `launch`, and `options.force_threads` is refused.
///
/// MPI must be initialised, and is called from this thread only. Messages travel on a duplicate of `communicator`, so
/// they never meet the caller's. Borrowed memory may be read until this returns, if a transfer was dropped or failed.
/// If a rank stopped responding, `MPI_Finalize` would wait for it: exit without that.
void launch(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program);

}  // namespace tessera
