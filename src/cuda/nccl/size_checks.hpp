#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "cuda/nccl/communicators.hpp"

namespace tessera::detail::cuda {

/// Compares what the ranks are about to exchange on one stream, since NCCL does not.
///
/// A few bytes travel ahead of each exchange, straight into the host's memory. They need no input, so they do not wait
/// for the compute stream, and the host looks at them whenever it checks for failures.
class SizeChecks {
 public:
  SizeChecks(Communicators& communicators, const Gpu& gpu, cudaStream_t stream);

  /// Call these before the exchanges themselves are queued.
  void enqueue(const Exchange& collective);
  void enqueue_messages(std::span<const Exchange* const> messages);
  /// Throws `CommunicationError` if a check that has finished shows a disagreement.
  void verify();

 private:
  struct Check {
    std::function<std::string()> disagreement;
    std::size_t half;  ///< Of the memory.
    std::shared_ptr<Event> done = std::make_shared<Event>();
  };
  /// What a rank sends to or expects from one peer.
  struct Part {
    int peer, peers_rank;
    bool incoming;
    std::int64_t count;
    DType dtype;
  };

  std::span<std::int64_t> reserve(std::size_t count);
  void add(std::function<std::string()> disagreement);
  void compare_parts(ncclComm_t communicator, std::vector<Part> parts, const std::string& what);

  Communicators& communicators_;
  const Gpu& gpu_;
  cudaStream_t stream_;
  std::size_t half_size_, half_ = 0, used_ = 0;
  Pinned memory_;
  std::deque<Check> checks_;
};

}  // namespace tessera::detail::cuda
