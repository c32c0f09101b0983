#pragma once
// The communicators of the groups that cross hosts, and the threads that make MPI's blocking calls on them.

#include <mpi.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "comm/protocol.hpp"
#include "tessera/runtime/mesh.hpp"

namespace tessera::detail::mpi {

/// An exchange that a group's thread carries out. The thread lets go of its arrays before it sets `has_ended`.
struct Call {
  Exchange exchange;
  std::exception_ptr failure{};
  std::atomic<bool> has_ended = false;
};

/// One group's thread. It makes the communicator at the first call.
///
/// Neither that nor a collective can be cancelled, so a call is handed over only when every member is bound to make it.
class Group {
 public:
  /// `tag` must differ from those of this rank's other groups.
  Group(MPI_Comm parent, std::vector<int> ranks, int tag, const std::atomic<bool>& rank_waits);

  /// The members, in the order of their hosts, so that a ring passes through each host once.
  const std::vector<int>& ranks() const { return ranks_; }
  /// The first member numbers the calls, and all make them in that order.
  std::uint32_t new_turn() { return turns_given_++; }
  void hand_over(std::uint32_t turn, std::shared_ptr<Call> call);
  bool is_idle() const { return unfinished_ == 0; }

 private:
  void serve(const std::stop_token& stop);
  void connect();

  MPI_Comm parent_, communicator_ = MPI_COMM_NULL;
  std::vector<int> ranks_;
  int tag_;
  const std::atomic<bool>& rank_waits_;
  std::uint32_t turns_given_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::mutex mutex_;  // Guards `calls_`.
  std::map<std::uint32_t, std::shared_ptr<Call>> calls_;
  std::condition_variable_any has_call_;
  std::jthread thread_;
};

/// The groups that this rank has used. Once open, it must not be destroyed before `close`.
class Groups {
 public:
  /// Joins the other processes of `all`; false if they do not come in time. It stays closed unless every one of them
  /// has `MPI_THREAD_MULTIPLE`.
  bool open(MPI_Comm all, Deadline deadline);
  bool is_open() const { return parent_ != MPI_COMM_NULL; }

  /// The exchange's group. `hosts` has one for each rank.
  Group& of(const Exchange& exchange, const Mesh& mesh, std::span<const int> hosts);
  /// Says whether the rank is waiting, and so leaves its cores to the groups' threads.
  void set_rank_waits(bool waits) { rank_waits_ = waits; }
  bool are_idle() const;
  /// Ends the threads, which must be idle, and frees the communicators.
  void close();

 private:
  MPI_Comm parent_ = MPI_COMM_NULL;
  int thread_level_ = MPI_THREAD_SINGLE;
  std::atomic<bool> rank_waits_ = false;
  std::map<Channel, Group> groups_;
};

}  // namespace tessera::detail::mpi
