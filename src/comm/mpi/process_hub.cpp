#include "comm/mpi/process_hub.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "comm/methods.hpp"
#include "comm/mpi/collective_operation.hpp"
#include "comm/mpi/direct_operation.hpp"
#include "comm/mpi/waiting.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::mpi {
namespace {

/// After a timeout, ranks that are merely waiting need only this long to leave.
constexpr Deadline grace{3};

/// In a tree only the neighbours of an absent rank know whom to name, so the others time out this much later.
constexpr Deadline neighbours_lead{1};

/// How long the thread that polls beside the rank rests. Sockets buffer that long, and the rank keeps its cores.
constexpr std::chrono::microseconds background_pause(700);

/// Tells the groups' threads that the rank waits, for as long as it lives.
class Waiting {
 public:
  explicit Waiting(Groups& groups) : groups_(groups) { groups_.set_rank_waits(true); }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { groups_.set_rank_waits(false); }

 private:
  Groups& groups_;
};

}  // namespace

class ProcessHub::Ticket final : public Request {
 public:
  Ticket(ProcessHub& hub, std::shared_ptr<Operation> operation, Device& device)
      : hub_(hub), operation_(std::move(operation)), device_(device) {}

  void wait() override { hub_.complete(*operation_, device_); }

 private:
  ProcessHub& hub_;
  std::shared_ptr<Operation> operation_;
  Device& device_;
};

class ProcessHub::Endpoint final : public Transport {
 public:
  explicit Endpoint(ProcessHub& hub) : hub_(hub) {}

  std::unique_ptr<Request> start(Exchange exchange, Device& device) override {
    return std::make_unique<Ticket>(hub_, hub_.start(std::move(exchange), device), device);
  }

  bool maps_rows() const override { return true; }
  std::span<const int> hosts() const override { return hub_.hosts_; }
  void check() override {
    const std::lock_guard lock(hub_.mutex_);
    hub_.progress(*hub_.own_device_);
    hub_.throw_if_failed();
  }
  void abort(const std::exception_ptr& failure) override { hub_.abort(failure); }

 private:
  ProcessHub& hub_;
};

ProcessHub::ProcessHub(Mailbox& mailbox, Groups& groups, Mesh mesh, std::vector<std::string> host_names,
                       Deadline deadline)
    : mailbox_(mailbox),
      groups_(groups),
      mesh_(std::move(mesh)),
      host_names_(std::move(host_names)),
      hosts_(numbered_hosts(host_names_)),
      deadline_(deadline),
      own_device_(make_cpu_device(1)),
      left_(mailbox.size(), false),
      watch_(deadline) {
  if (groups_.is_open())
    background_ = std::jthread([this](const std::stop_token& stop) { progress_in_background(stop); });
}

std::unique_ptr<Transport> ProcessHub::connect() { return std::make_unique<Endpoint>(*this); }

void ProcessHub::abort(const std::exception_ptr& exception) {
  const std::lock_guard lock(mutex_);
  fail(is_bad_input(exception) ? Alarm::Cause::bad_input : Alarm::Cause::other,
       rank_failed(mailbox_.rank(), exception));
}

void ProcessHub::tell_others(const Notice& notice) {
  const std::string bytes = encode(notice);
  for (int peer = 0; peer < mailbox_.size(); ++peer) {
    if (peer != mailbox_.rank()) mailbox_.send_text(peer, bytes);
  }
}

void ProcessHub::fail(Alarm::Cause cause, std::string reason) {
  if (failure_) return;
  failure_ = Alarm{cause, std::move(reason)};
  if (!closing_) tell_others(*failure_);
}

void ProcessHub::throw_if_failed() const {
  if (failure_) throw CommunicationError(failure_->reason);
}

std::shared_ptr<Operation> ProcessHub::start(Exchange exchange, Device& device) {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
  const Channel channel = channel_of(exchange);
  const Key key{channel, started_[channel]++};
  std::shared_ptr<Operation> operation;
  if (groups_.is_open() && mpi_method(exchange) == Method::relayed) {
    Group& group = groups_.of(exchange, mesh_, hosts_);
    operation = std::make_shared<CollectiveOperation>(std::move(exchange), key.second, group, mailbox_, *own_device_);
  } else {
    operation = std::make_shared<DirectOperation>(std::move(exchange), key.second, mailbox_, device);
  }
  in_flight_.emplace(key, operation);
  while (auto arrival = early_.extract(key)) admit(*operation, std::move(arrival.mapped()), device);
  progress(device);
  has_work_.notify_one();
  return operation;
}

void ProcessHub::admit(Operation& operation, Arrival arrival, Device& device) {
  try {
    std::string disagreement = operation.admit(std::move(arrival), device);
    if (!disagreement.empty()) fail(Alarm::Cause::other, std::move(disagreement));
  } catch (...) {
    abort(std::current_exception());  // The others would wait for an exchange that is half made.
  }
}

void ProcessHub::read(int sender, Notice notice, Device& device) {
  if (std::holds_alternative<Pulse>(notice)) return watch_.hear();
  heard_from_.insert(sender);
  if (auto* alarm = std::get_if<Alarm>(&notice)) {
    if (!failure_) failure_ = std::move(*alarm);
  } else if (std::holds_alternative<Farewell>(notice)) {
    left_[sender] = true;
  } else if (!failure_ && !closing_) {  // A closing mailbox discards what a receive would wait for.
    auto& arrival = std::get<Arrival>(notice);
    Key key{channel_of(arrival.side), arrival.number};
    if (const auto found = in_flight_.find(key); found != in_flight_.end()) {
      admit(*found->second, std::move(arrival), device);
    } else {
      early_.emplace(std::move(key), std::move(arrival));
    }
  }
  if (left_[mailbox_.rank()]) bid_farewell(sender);
}

bool ProcessHub::progress(Device& device) {
  bool eventful = mailbox_.poll();
  while (const Mailbox::Receipt text = mailbox_.take_text()) read(text->peer, decode(text->text), device);
  if (closing_) return eventful;
  if (groups_.is_open()) keep_watch();
  if (failure_ || all_have_left_) {
    for (const auto& [key, operation] : in_flight_) operation->keep_promise();
    return eventful;
  }
  for (const auto& [key, operation] : in_flight_) eventful |= operation->advance(device);
  std::erase_if(in_flight_, [](const auto& entry) { return entry.second->done(); });
  return eventful;
}

int ProcessHub::neighbour(int ahead) const { return (mailbox_.rank() + mailbox_.size() + ahead) % mailbox_.size(); }

void ProcessHub::keep_watch() {
  if (watch_.pulse_is_due()) mailbox_.send_text(neighbour(1), encode(Pulse{}));
  if (failure_ || !watch_.has_lost_contact()) return;
  fail(Alarm::Cause::silence, fmt::format("{} is not responding: nothing has come from it for {:.3g} s",
                                          name_of(neighbour(-1)), watch_.longest_silence().count()));
}

void ProcessHub::progress_in_background(const std::stop_token& stop) {
  const auto has_work = [this] {
    return !failure_ && std::ranges::any_of(in_flight_, [](const auto& each) { return each.second->needs_polling(); });
  };
  ask_for_short_slices();
  for (;; std::this_thread::sleep_for(background_pause)) {
    std::unique_lock lock(mutex_);
    has_work_.wait_for(lock, stop, Watch::pulse_interval, has_work);
    if (stop.stop_requested() || holds(MPI_Finalized)) return;
    try {
      while (progress(*own_device_)) continue;
    } catch (...) {
      abort(std::current_exception());
    }
  }
}

void ProcessHub::complete(const Operation& operation, Device& device) {
  const std::lock_guard lock(mutex_);
  const Waiting waiting(groups_);
  const Deadline lead = groups_.is_open() ? neighbours_lead : Deadline(0);
  for (Pace pace; !operation.done();) {
    const bool eventful = progress(device);
    if (operation.done()) return;
    const std::vector<int>& missing = operation.missing();
    const auto gone = std::ranges::find_if(missing, [this](int rank) { return left_[rank]; });
    const bool late = !eventful && pace.waited() >= (missing.empty() ? deadline_ + lead : deadline_);
    if (gone != missing.end()) {
      fail(Alarm::Cause::other, ended_without_joining(*gone, operation.exchange()));
    } else if (late && !missing.empty()) {
      fail(Alarm::Cause::timeout, did_not_join(missing[0], operation.exchange(), deadline_));
    } else if (late) {
      const std::optional<int> awaited = operation.awaited_rank();
      fail(Alarm::Cause::timeout, fmt::format("{} did not finish its part of the {} within {:g} s",
                                              awaited ? fmt::format("rank {}", *awaited) : "some rank",
                                              operation.exchange().describe(), deadline_.count()));
    }
    throw_if_failed();
    pace.rest(eventful);
  }
}

void ProcessHub::bid_farewell(int rank) {
  if (closing_ || rank == mailbox_.rank() || !bidden_farewell_.insert(rank).second) return;
  // A rank that has yet to hear the alarm would otherwise blame this one for ending.
  if (failure_) mailbox_.send_text(rank, encode(*failure_));
  mailbox_.send_text(rank, encode(Farewell{}));
}

std::string ProcessHub::name_of(int rank) const {
  std::string name = fmt::format("rank {}", rank);
  if (mesh_.stages() > 1) name += fmt::format(" of stage {}", mesh_.coordinate(rank, Mesh::stage_axis));
  return hosts_.empty() ? name : name + " on the host " + host_names_[rank];
}

void ProcessHub::blame_laggard() {
  const auto running = std::find(left_.begin(), left_.end(), false);
  const std::optional<int> rank = closing_ || running == left_.end()
                                      ? mailbox_.unsettled_rank()
                                      : std::optional(static_cast<int>(running - left_.begin()));
  const std::string name = rank ? name_of(*rank) : "some rank";
  // The rank that a timeout names may itself have been waiting, for this one.
  if (failure_) failure_->reason += fmt::format("; {} is not responding", name);
  fail(Alarm::Cause::timeout,
       fmt::format("{} did not end within {:g} s of rank {}", name, deadline_.count(), mailbox_.rank()));
}

/// Serves the others until `done()`. If time runs out first, a rank that is to blame goes into the failure.
template <class Done>
bool ProcessHub::outwait(const Done& done) {
  Deadline limit = deadline_;
  bool in_grace = false, has_called_roll = false;
  for (Pace pace;;) {
    const bool eventful = progress(*own_device_);
    if (done()) return true;
    const bool timed_out = failure_ && failure_->cause == Alarm::Cause::timeout;
    if (timed_out && !std::exchange(in_grace, true)) limit = pace.waited() + grace;
    // The lost rank has been named, and will not come. Only the alarm needs time to get out.
    const bool is_lost = failure_ && failure_->cause == Alarm::Cause::silence;
    if (is_lost && !std::exchange(in_grace, true)) limit = pace.waited() + std::min(grace, deadline_ / 20);
    // All that have left answer a farewell. Only a run in trouble pays for a word between every two ranks.
    if ((timed_out || pace.waited() >= deadline_ / 2) && !std::exchange(has_called_roll, true)) {
      for (int rank = 0; rank < mailbox_.size(); ++rank) bid_farewell(rank);
    }
    if (!eventful && pace.waited() >= limit) {
      if (!is_lost) blame_laggard();
      return false;
    }
    pace.rest(eventful);
  }
}

// A call that its group's root has announced ends there only when every member has entered it. So after the barrier no
// turn is under way, and what the threads still do needs nobody's help.
bool ProcessHub::close_groups() {
  all_have_left_ = true;
  const auto are_idle = [this] { return groups_.are_idle(); };
  if (!outwait(are_idle)) return false;
  mailbox_.enter_barrier();
  if (!outwait([this] { return mailbox_.barrier_passed(); }) || !outwait(are_idle)) return false;
  groups_.close();
  return true;
}

void ProcessHub::leave() {
  background_ = {};
  left_[mailbox_.rank()] = true;
  // A rank that waits for this one has spoken to it, or will, and is then answered.
  for (const int rank : heard_from_) bid_farewell(rank);
  mailbox_.enter_barrier();
  if (!outwait([this] { return mailbox_.barrier_passed(); })) return;
  if (groups_.is_open() && !close_groups()) return;

  closing_ = true;
  mailbox_.start_closing();
  outwait([this] { return mailbox_.try_to_close(); });
}

}  // namespace tessera::detail::mpi
