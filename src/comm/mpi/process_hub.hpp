#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/notice.hpp"
#include "comm/mpi/operation.hpp"
#include "comm/protocol.hpp"

namespace tessera::detail::mpi {

/// The MPI transport of one process. Every exchange in flight advances whenever any is started or waited for.
class ProcessHub {
 public:
  ProcessHub(Mailbox& mailbox, Deadline deadline);

  /// The transport for this process's rank. The hub must outlive it.
  std::unique_ptr<Transport> connect();
  /// Makes every wait on every rank throw the message of this rank's exception. Only the first failure counts.
  void abort(const std::exception_ptr& exception);
  /// Says that this rank's program has ended, serves the others until theirs have, and closes the mailbox if they all
  /// respond. Unless the run has failed, the rank's device must still exist.
  void leave();
  /// Why the run has failed, if it has.
  const std::optional<Alarm>& failure() const { return failure_; }

 private:
  class Endpoint;
  class Ticket;
  /// An exchange's channel, and its number there.
  using Key = std::pair<Channel, std::int64_t>;

  std::shared_ptr<Operation> start(Exchange exchange, Device& device);
  void complete(const Operation& operation);
  bool progress();
  void read(int sender, Notice notice);
  void admit(Operation& operation, Arrival arrival);
  template <class Laggard>
  bool outwait(const Laggard& laggard);
  void tell_others(const Notice& notice);
  void fail(Alarm::Cause cause, std::string reason);
  void throw_if_failed() const;

  Mailbox& mailbox_;
  Deadline deadline_;
  std::map<Channel, std::int64_t> started_;
  std::map<Key, std::shared_ptr<Operation>> in_flight_;
  std::multimap<Key, Arrival> early_;  // Arrivals for exchanges that this rank has not started yet.
  std::vector<bool> left_;
  std::optional<Alarm> failure_;
  bool closing_ = false;
};

}  // namespace tessera::detail::mpi
