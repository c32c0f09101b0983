#pragma once
// For programs that use MPI themselves. They link MPI too, and need a tessera that was built with it.

#include <mpi.h>

#include <functional>

#include "tessera/runtime/owned_rank.hpp"

namespace tessera {

/// Runs `program` as the rank of `mesh` that this process has in `communicator`, and returns when all its processes
/// have. Failures are reported as by the other `launch`, and `options.force_threads` is refused.
///
/// MPI must be initialised, and is called from this thread only. Messages travel on a duplicate of `communicator`, so
/// they never meet the caller's. Borrowed memory may be read until this returns, if a transfer was dropped or failed.
/// If a rank stopped responding, `MPI_Finalize` would wait for it: exit without that.
void launch(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program);

/// The same rank as a handle to keep. Every process of `communicator` must call this, and later close its rank. MPI is
/// called only during calls on the rank, from the thread that makes them.
OwnedRank join_mesh(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options = {});

}  // namespace tessera
