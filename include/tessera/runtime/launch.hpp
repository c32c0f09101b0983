#pragma once
// Starting one program on every rank (SPMD): as threads, or as the processes of mpirun, srun or torchrun.

#include <functional>

#include "tessera/runtime/rank.hpp"

namespace tessera {

/// How `launch` runs its ranks.
struct LaunchOptions {
  /// Compute threads for this process, which its ranks divide among them. 0 means `available_threads()`, divided among
  /// the processes that share this one's cores unless `OMP_NUM_THREADS` is set.
  int threads = 0;
  /// The timeout: how long a rank waits in one collective, and a process for the others to start or end.
  Deadline deadline{600};
  /// Makes every rank a thread of this process, even under `mpirun`.
  bool force_threads = false;
  /// With `cuda`, each rank has a GPU of its own, and collectives go through NCCL.
  DeviceKind device = DeviceKind::cpu;
  /// Lets NCCL and cuDNN sum in any order. That can be faster, but runs are then not deterministic.
  bool unordered_sums = false;
};

/// A process among those that `mpirun` started.
struct ProcessPlace {
  int index = 0;  ///< The process's number, from 0.
  int count = 1;  ///< The number of processes: the world size.
};

/// This process's place, read from its environment without touching MPI. It is 0 of 1 without `mpirun`.
ProcessPlace this_process();
/// This process's place in a launch on `device`. For GPUs, `srun` and `torchrun` may have started the processes too.
ProcessPlace this_process(DeviceKind device);

/// Runs `program` once for each rank of `mesh`, and returns when all have. The ranks are threads, unless `mpirun`
/// started several processes: then each is one rank, and MPI is initialised until exit if the caller has not done so.
/// On GPUs, each process of `srun` or `torchrun` is one rank too, and the ranks are numbered node by node.
///
/// If a rank throws, the others get a `CommunicationError` with its message from their next collective, and the first
/// exception is thrown again here. Other processes throw its message, as an `InputError` if it was one.
void launch(const Mesh& mesh, const LaunchOptions& options, const std::function<void(Rank&)>& program);

/// `launch` with default options.
inline void launch(const Mesh& mesh, const std::function<void(Rank&)>& program) { launch(mesh, {}, program); }

}  // namespace tessera
