#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cuda/device.hpp"
#include "cuda/nccl/collectives.hpp"
#include "cuda/nccl/size_checks.hpp"
#include "runtime/awake_clock.hpp"

namespace tessera::detail::cuda {

/// The NCCL transport of one GPU. Each lane's exchanges run in order on its stream, and events tie them to the
/// compute stream, so the host waits for neither. Whenever the host does wait for the GPU, it checks them for failure.
/// A watchdog thread enforces the timeout too, since the host can be stuck in a CUDA call, as when a kernel's first
/// launch waits for running kernels.
class NcclLink {
 public:
  /// `device` and `communicators` must outlive the link.
  NcclLink(CudaDevice& device, Communicators& communicators, bool unordered_sums);
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;
  ~NcclLink();

  /// The transport for this GPU's rank. The link must outlive it.
  std::unique_ptr<Transport> connect();
  /// Starts the messages that are still held back, and waits for all that the rank has waited for.
  void finish();
  /// Whether no exchange is in flight, not even one that the rank dropped.
  bool idle();
  /// Waits until the link is `idle`.
  void drain();
  /// After a failure: gives what is under way up to `grace` to finish, and aborts the rest. An aborted collective can
  /// end without an error for its other members, so they must hear of the failure first.
  void abandon(Deadline grace) noexcept;

 private:
  class Endpoint;
  class Ticket;
  struct Flight;
  struct LaneState {
    cudaStream_t stream;
    Collectives collectives;
    SizeChecks checks;
    std::deque<std::shared_ptr<Flight>> under_way{};
  };

  std::shared_ptr<Flight> start(Exchange exchange);
  void complete(Flight& flight);
  void release_messages();
  void enqueue_messages(const std::vector<std::shared_ptr<Flight>>& flights, LaneState& lane);
  void forget_finished();
  void watch();
  void require_progress(LaneState& lane);
  bool has_flights() const;
  void keep_deadline(const std::stop_token& stop);
  template <class Action>
  void guarded(const Action& action);

  CudaDevice& device_;
  Gpu& gpu_;
  Communicators& communicators_;
  std::deque<LaneState> lanes_;
  std::vector<std::shared_ptr<Flight>> messages_;  // Held back until they can go as one group.
  std::exception_ptr failure_;
  AwakeClock awake_;
  std::recursive_mutex mutex_;  // Guards the communicators, `awake_`, `lanes_` and `failure_`.
  std::jthread deadline_keeper_;
};

}  // namespace tessera::detail::cuda
