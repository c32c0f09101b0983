#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "cuda/nccl/library.hpp"
#include "tessera/runtime/mesh.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail::cuda {

/// One rank's non-blocking NCCL communicators: one for each set of a mesh's axes, with ranks in the mesh's order. Every
/// rank must take part in a split, so all are made at the start. Unless they were closed, they are aborted at the end.
class Communicators {
 public:
  /// `check_peers` throws if another rank is known to have failed.
  Communicators(Mesh mesh, int rank, Deadline deadline, std::function<void()> check_peers);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators() { abort(); }

  /// Joins the ranks that have the same id.
  void join(const ncclUniqueId& id);
  /// Joins the ranks of a communicator, which stays as it is.
  void join(ncclComm_t parent);

  ncclComm_t world() const { return *all_.front().handle; }
  ncclComm_t along(const Axes& axes) const;
  Deadline deadline() const { return deadline_; }

  /// Throws unless `status` is success or progress.
  void accept(ncclResult_t status, std::string_view what) const;
  /// Like `accept`, and also waits until the call that returned `status` is no longer in progress.
  void settle(ncclResult_t status, ncclComm_t communicator, std::string_view what) const;
  /// Throws if a peer or NCCL has failed.
  void check() const;

  /// Finalizes the communicators in order. All ranks must call it, with no operation pending.
  void close();
  /// Aborts the communicators and their kernels at once.
  void abort() noexcept;

 private:
  struct Entry {
    Axes axes;
    std::unique_ptr<ncclComm_t> handle = std::make_unique<ncclComm_t>();  ///< A thread of NCCL's writes it later.
  };

  void split(ncclComm_t parent, const Axes& axes);
  void split_world();
  void poll(const std::function<bool()>& done, std::string_view what) const;
  bool in_progress(ncclComm_t communicator, std::string_view what) const;

  Mesh mesh_;
  int rank_;
  Deadline deadline_;
  std::function<void()> check_peers_;
  std::vector<Entry> all_;
};

}  // namespace tessera::detail::cuda
