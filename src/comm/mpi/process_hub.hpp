#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "comm/mpi/groups.hpp"
#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/notice.hpp"
#include "comm/mpi/operation.hpp"
#include "comm/mpi/watch.hpp"
#include "comm/protocol.hpp"
#include "tessera/runtime/mesh.hpp"

namespace tessera::detail::mpi {

/// The MPI transport of one process. Every exchange in flight advances whenever any is started or waited for. If
/// `groups` is open, a thread also advances them while the rank computes, and keeps watch.
class ProcessHub {
 public:
  /// `host_names` has one for each rank.
  ProcessHub(Mailbox& mailbox, Groups& groups, Mesh mesh, std::vector<std::string> host_names, Deadline deadline);

  /// The transport for this process's rank. The hub must outlive it.
  std::unique_ptr<Transport> connect();
  /// Makes every wait on every rank throw the message of this rank's exception. Only the first failure counts.
  void abort(const std::exception_ptr& exception);
  /// Says that this rank's program has ended, serves the others until theirs have, and closes the mailbox if they all
  /// respond.
  void leave();
  /// Why the run has failed, if it has. Ask it after `leave`.
  const std::optional<Alarm>& failure() const { return failure_; }

 private:
  class Endpoint;
  class Ticket;
  /// An exchange's channel, and its number there.
  using Key = std::pair<Channel, std::int64_t>;

  std::shared_ptr<Operation> start(Exchange exchange, Device& device);
  void complete(const Operation& operation, Device& device);
  bool progress(Device& device);
  void keep_watch();
  int neighbour(int ahead) const;
  void progress_in_background(const std::stop_token& stop);
  void read(int sender, Notice notice, Device& device);
  void admit(Operation& operation, Arrival arrival, Device& device);
  template <class Done>
  bool outwait(const Done& done);
  void bid_farewell(int rank);
  bool close_groups();
  std::string name_of(int rank) const;
  void blame_laggard();
  void tell_others(const Notice& notice);
  void fail(Alarm::Cause cause, std::string reason);
  void throw_if_failed() const;

  Mailbox& mailbox_;
  Groups& groups_;
  Mesh mesh_;
  std::vector<std::string> host_names_;
  std::vector<int> hosts_;
  Deadline deadline_;
  std::unique_ptr<Device> own_device_;  // For when the rank's is in use, or may be gone.
  std::recursive_mutex mutex_;          // Guards the mailbox, and all below.
  std::map<Channel, std::int64_t> started_;
  std::map<Key, std::shared_ptr<Operation>> in_flight_;
  std::multimap<Key, Arrival> early_;  // Arrivals for exchanges that this rank has not started yet.
  std::vector<bool> left_;
  std::set<int> heard_from_, bidden_farewell_;
  std::optional<Alarm> failure_;
  Watch watch_;
  bool all_have_left_ = false, closing_ = false;
  std::condition_variable_any has_work_;
  std::jthread background_;
};

}  // namespace tessera::detail::mpi
