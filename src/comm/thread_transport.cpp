#include "comm/thread_transport.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "comm/shared_memory_collectives.hpp"
#include "runtime/awake_clock.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

using Clock = std::chrono::steady_clock;

struct ThreadHub::Meeting {
  std::vector<int> missing;     ///< Ranks that have not started yet.
  std::vector<Exchange> sides;  ///< By member once nobody is missing; dropped when the work is done.
  std::vector<bool> claimed;    ///< Whether each share of the work is taken.
  std::size_t unfinished = 0;   ///< The shares that are not done yet.
};

class ThreadHub::Ticket final : public Request {
 public:
  Ticket(ThreadHub& hub, std::shared_ptr<Meeting> meeting, int member, Device& device)
      : hub_(hub), meeting_(std::move(meeting)), member_(member), device_(device) {}

  void wait() override { hub_.complete(*meeting_, member_, device_); }

 private:
  ThreadHub& hub_;
  std::shared_ptr<Meeting> meeting_;
  int member_;
  Device& device_;
};

class ThreadHub::Endpoint final : public Transport {
 public:
  Endpoint(ThreadHub& hub, int rank) : hub_(hub), rank_(rank) {}

  std::unique_ptr<Request> start(Exchange exchange, Device& device) override {
    const Channel channel = channel_of(exchange);
    const int member = exchange.member;
    return std::make_unique<Ticket>(hub_, hub_.arrive(channel, started_[channel]++, std::move(exchange)), member,
                                    device);
  }

  bool maps_rows() const override { return true; }
  void check() override { hub_.check(); }
  void abort(const std::exception_ptr& failure) override { hub_.abort(rank_, failure); }

 private:
  ThreadHub& hub_;
  int rank_;
  std::map<Channel, std::int64_t> started_;
};

ThreadHub::ThreadHub(int ranks, Deadline deadline) : deadline_(deadline), left_(ranks, false) {}

std::unique_ptr<Transport> ThreadHub::connect(int rank) { return std::make_unique<Endpoint>(*this, rank); }

void ThreadHub::abort(int rank, const std::exception_ptr& exception) {
  const std::lock_guard lock(mutex_);
  if (!first_exception_) first_exception_ = exception;
  fail(rank_failed(rank, exception));
}

void ThreadHub::leave(int rank) {
  const std::lock_guard lock(mutex_);
  left_[rank] = true;
  announce();
}

void ThreadHub::check() {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
}

void ThreadHub::announce() {
  ++changes_;
  changed_.notify_all();
}

void ThreadHub::fail(const std::string& reason) {
  if (failure_.empty()) failure_ = reason;
  announce();
}

void ThreadHub::throw_if_failed() const {
  if (!failure_.empty()) throw CommunicationError(failure_);
}

std::shared_ptr<ThreadHub::Meeting> ThreadHub::arrive(const Channel& channel, std::int64_t number, Exchange side) {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
  const auto [place, is_first] = gathering_.try_emplace({channel, number});
  if (is_first) {
    const std::size_t members = side.group.size();
    place->second = std::make_shared<Meeting>(Meeting{side.group, {}, std::vector(members, false), members});
  }
  std::shared_ptr<Meeting> meeting = place->second;
  std::erase(meeting->missing, side.group[side.member]);
  meeting->sides.push_back(std::move(side));
  if (meeting->missing.empty()) {
    gathering_.erase(place);
    std::ranges::sort(meeting->sides, {}, &Exchange::member);
    if (const std::string disagreement = find_disagreement(meeting->sides); !disagreement.empty()) fail(disagreement);
    announce();
  }
  return meeting;
}

void ThreadHub::await_members(std::unique_lock<std::mutex>& lock, const Meeting& meeting) {
  AwakeClock clock;
  while (failure_.empty() && !meeting.missing.empty()) {
    const Deadline waited = clock.elapsed();
    const auto gone = std::ranges::find_if(meeting.missing, [this](int rank) { return left_[rank]; });
    if (gone != meeting.missing.end()) {
      fail(ended_without_joining(*gone, meeting.sides[0]));
    } else if (waited >= deadline_) {
      fail(did_not_join(meeting.missing[0], meeting.sides[0], deadline_));
    } else {
      await_change(lock, deadline_ - waited);
    }
  }
}

void ThreadHub::await_change(std::unique_lock<std::mutex>& lock, Deadline at_most) {
  // Ranks usually arrive close together, and waking from sleep would cost more than the wait.
  const std::uint64_t seen = changes_;
  const Clock::time_point stop_spinning = Clock::now() + std::chrono::microseconds(200);
  lock.unlock();
  while (changes_ == seen && Clock::now() < stop_spinning) std::this_thread::yield();
  lock.lock();
  changed_.wait_for(lock, std::min(at_most, AwakeClock::reading_interval), [&] { return changes_ != seen; });
}

void ThreadHub::complete(Meeting& meeting, int member, Device& device) {
  std::unique_lock lock(mutex_);
  await_members(lock, meeting);
  const std::size_t shares = meeting.claimed.size();
  for (std::size_t i = 0; i < shares && failure_.empty(); ++i) {
    const std::size_t share = (member + i) % shares;
    if (meeting.claimed[share]) continue;
    meeting.claimed[share] = true;
    lock.unlock();
    do_share(meeting.sides, share, device);
    lock.lock();
    if (--meeting.unfinished > 0) continue;
    meeting.sides.clear();
    announce();
  }
  while (failure_.empty() && meeting.unfinished > 0) await_change(lock, deadline_);
  if (meeting.unfinished > 0) throw_if_failed();
}

}  // namespace tessera::detail
