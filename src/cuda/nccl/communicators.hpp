#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/nccl/library.hpp"
#include "tessera/runtime/mesh.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail::cuda {

/// One rank's non-blocking NCCL communicators. Unless they were closed, they are aborted at the end.
///
/// Each takes time and memory, so a group gets one for a lane only at its first exchange there. Splitting would need
/// all ranks to take part, so the group's first member makes an id, and passes it on through a control communicator.
class Communicators {
 public:
  /// `check_peers` throws if another rank is known to have failed.
  Communicators(Mesh mesh, int rank, const Gpu& gpu, Deadline deadline, std::function<void()> check_peers);
  Communicators(const Communicators&) = delete;
  Communicators& operator=(const Communicators&) = delete;
  ~Communicators() { abort(); }

  /// Joins the ranks that have the same id. `node` tells this one's host from the others.
  void join(const ncclUniqueId& id, const std::string& node);
  /// Joins the ranks of a communicator, which stays as it is.
  void join(ncclComm_t parent, const std::string& node);

  ncclComm_t world() const { return *all_.front().handle; }
  /// One of all ranks, in their order.
  ncclComm_t for_messages(Lane lane) const { return lane == Lane::stages ? *all_.at(2).handle : world(); }
  /// Makes the one for a collective unless it exists. It waits for the members, and calls `meanwhile` again and again.
  void connect(const Exchange& exchange, const std::function<void()>& meanwhile);
  /// That one, with ranks in the order of the members, or else null.
  ncclComm_t of(const Exchange& exchange) const;
  int rank() const { return rank_; }
  int size() const { return mesh_.size(); }
  /// As `Transport::hosts`.
  const std::vector<int>& hosts() const { return hosts_; }
  Deadline deadline() const { return deadline_; }

  /// Throws unless `status` is success or progress.
  void accept(ncclResult_t status, std::string_view what) const;
  /// Like `accept`, and also waits until the call that returned `status` is no longer in progress.
  void settle(ncclResult_t status, ncclComm_t communicator, std::string_view what) const;
  /// Makes `calls` one group, which is closed even if one of them fails. They hand each call's status to their
  /// argument.
  void as_group(ncclComm_t communicator, std::string_view what,
                const std::function<void(const std::function<void(ncclResult_t)>&)>& calls) const;
  /// Throws if a peer or NCCL has failed.
  void check() const;

  /// Finalizes the communicators in order. All ranks must call it, with no operation pending.
  void close();
  /// Aborts the communicators and their kernels at once.
  void abort() noexcept;

 private:
  struct Entry {
    Axes axes;
    Lane lane = Lane::activations;
    std::unique_ptr<ncclComm_t> handle = std::make_unique<ncclComm_t>();  ///< A thread of NCCL's writes it later.
  };

  void initialise(const Entry& entry, const ncclUniqueId& id, int size, int member, std::string_view what) const;
  void split(ncclComm_t parent, const Axes& axes, ncclConfig_t config);
  void finish_joining(const std::string& node);
  ncclComm_t control() const { return *all_[1].handle; }
  void await_control(std::string_view what) const;
  ncclUniqueId shared_id(const Exchange& exchange, std::string_view what) const;
  void poll(const std::function<bool()>& done, std::string_view what) const;
  bool in_progress(ncclComm_t communicator, std::string_view what) const;

  Mesh mesh_;
  int rank_;
  const Gpu& gpu_;
  Deadline deadline_;
  std::function<void()> check_peers_, meanwhile_;
  Pinned mail_;  // What the control communicator sends and receives.
  std::vector<int> hosts_;
  std::vector<Entry> all_;
};

}  // namespace tessera::detail::cuda
