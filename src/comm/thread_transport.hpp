#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "comm/protocol.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera::detail {

/// The transport between ranks that are threads of one process.
///
/// Once every member has started an exchange, those that wait for it divide the work among them. So a rank waits only
/// for the others to start, never for them to wait, and no thread is spent on communication alone.
class ThreadHub {
 public:
  ThreadHub(int ranks, Deadline deadline);

  /// The transport for one rank. The hub must outlive it.
  std::unique_ptr<Transport> connect(int rank);
  /// Makes every wait, now and later, throw the message of a rank's exception. Only the first failure counts.
  void abort(int rank, const std::exception_ptr& exception);
  /// The first exception given to `abort`. Read it once the ranks have ended.
  const std::exception_ptr& first_exception() const { return first_exception_; }
  /// Says that a rank's program has returned, so that nobody waits for it.
  void leave(int rank);
  /// Throws if the run has failed, even in an exchange that nobody waited for.
  void check();

 private:
  class Endpoint;
  class Ticket;
  struct Meeting;

  std::shared_ptr<Meeting> arrive(const Channel& channel, std::int64_t number, Exchange side);
  void complete(Meeting& meeting, int member, Device& device);
  void await_members(std::unique_lock<std::mutex>& lock, const Meeting& meeting);
  void await_change(std::unique_lock<std::mutex>& lock, Deadline at_most);
  void announce();
  void fail(const std::string& reason);
  void throw_if_failed() const;

  Deadline deadline_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<std::uint64_t> changes_ = 0;
  std::map<std::pair<Channel, std::int64_t>, std::shared_ptr<Meeting>> gathering_;
  std::vector<bool> left_;
  std::string failure_;
  std::exception_ptr first_exception_;
};

}  // namespace tessera::detail
