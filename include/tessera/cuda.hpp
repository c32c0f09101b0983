#pragma once
// For programs that use CUDA or NCCL themselves. They need a tessera that was built with CUDA.

#include <functional>
#include <memory>

#include "tessera/runtime/owned_rank.hpp"

struct ncclComm;  // An `ncclComm_t` points to one.

namespace tessera {

/// A GPU that queues its work on the caller's `stream`, which must belong to it, and outlive the device and its arrays.
std::unique_ptr<Device> make_cuda_device(int ordinal, CudaStream stream);

/// Runs `program` as the rank of `mesh` that the caller has in `communicator`, on that communicator's GPU, and with
/// `stream` as its compute stream. It returns when that stream and this rank's collectives have finished.
///
/// Every rank of `communicator` must call this, with none of its operations pending. Collectives run on communicators
/// that are split from it, so they never meet the caller's, and a failure leaves it usable, unless the split
/// itself fails or it has `splitShare` set. That split has a deadline only if `communicator` is non-blocking. The other
/// ranks learn of an exception only at their deadline.
/// `stream` must outlive the arrays that the rank makes.
void launch(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program);

/// The same rank as a handle to keep. Every rank of `communicator` must call this, and later close its rank. The
/// caller's choice of the current GPU stays as it is.
OwnedRank join_mesh(ncclComm* communicator, CudaStream stream, const Mesh& mesh, const LaunchOptions& options = {});

}  // namespace tessera
