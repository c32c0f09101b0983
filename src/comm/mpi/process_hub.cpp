#include "comm/mpi/process_hub.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "comm/mpi/waiting.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::mpi {
namespace {

/// After a timeout, ranks that are merely waiting need only this long to leave.
constexpr Deadline grace{3};

}  // namespace

class ProcessHub::Ticket final : public Request {
 public:
  Ticket(ProcessHub& hub, std::shared_ptr<Operation> operation) : hub_(hub), operation_(std::move(operation)) {}

  void wait() override { hub_.complete(*operation_); }

 private:
  ProcessHub& hub_;
  std::shared_ptr<Operation> operation_;
};

class ProcessHub::Endpoint final : public Transport {
 public:
  explicit Endpoint(ProcessHub& hub) : hub_(hub) {}

  std::unique_ptr<Request> start(Exchange exchange, Device& device) override {
    return std::make_unique<Ticket>(hub_, hub_.start(std::move(exchange), device));
  }

  bool maps_rows() const override { return true; }
  void check() override {
    hub_.progress();
    hub_.throw_if_failed();
  }
  void abort(const std::exception_ptr& failure) override { hub_.abort(failure); }

 private:
  ProcessHub& hub_;
};

ProcessHub::ProcessHub(Mailbox& mailbox, Deadline deadline)
    : mailbox_(mailbox), deadline_(deadline), left_(mailbox.size(), false) {}

std::unique_ptr<Transport> ProcessHub::connect() { return std::make_unique<Endpoint>(*this); }

void ProcessHub::abort(const std::exception_ptr& exception) {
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
  throw_if_failed();
  const Channel channel = channel_of(exchange);
  const Key key{channel, started_[channel]++};
  auto operation = std::make_shared<Operation>(std::move(exchange), key.second, mailbox_, device);
  in_flight_.emplace(key, operation);
  while (auto arrival = early_.extract(key)) admit(*operation, std::move(arrival.mapped()));
  progress();
  return operation;
}

void ProcessHub::admit(Operation& operation, Arrival arrival) {
  try {
    std::string disagreement = operation.admit(std::move(arrival));
    if (!disagreement.empty()) fail(Alarm::Cause::other, std::move(disagreement));
  } catch (...) {
    abort(std::current_exception());  // The others would wait for an exchange that is half made.
  }
}

void ProcessHub::read(int sender, Notice notice) {
  if (auto* alarm = std::get_if<Alarm>(&notice)) {
    if (!failure_) failure_ = std::move(*alarm);
  } else if (std::holds_alternative<Farewell>(notice)) {
    left_[sender] = true;
  } else if (!failure_) {
    auto& arrival = std::get<Arrival>(notice);
    Key key{channel_of(arrival.side), arrival.number};
    if (const auto found = in_flight_.find(key); found != in_flight_.end()) {
      admit(*found->second, std::move(arrival));
    } else {
      early_.emplace(std::move(key), std::move(arrival));
    }
  }
}

bool ProcessHub::progress() {
  bool eventful = mailbox_.poll();
  while (const Mailbox::Receipt text = mailbox_.take_text()) read(text->peer, decode(text->text));
  if (failure_ || closing_) return eventful;
  for (const auto& [key, operation] : in_flight_) eventful |= operation->advance();
  std::erase_if(in_flight_, [](const auto& entry) { return entry.second->done(); });
  return eventful;
}

void ProcessHub::complete(const Operation& operation) {
  for (Pace pace; !operation.done();) {
    const bool eventful = progress();
    if (operation.done()) return;
    const std::vector<int>& missing = operation.missing();
    const auto gone = std::ranges::find_if(missing, [this](int rank) { return left_[rank]; });
    const bool late = !eventful && pace.waited() >= deadline_;
    if (gone != missing.end()) {
      fail(Alarm::Cause::other, ended_without_joining(*gone, operation.exchange()));
    } else if (late && !missing.empty()) {
      fail(Alarm::Cause::timeout, did_not_join(missing[0], operation.exchange(), deadline_));
    } else if (const std::optional<int> awaited = late ? operation.awaited_rank() : std::nullopt) {
      fail(Alarm::Cause::timeout, fmt::format("rank {} did not finish its part of the {} within {:g} s", *awaited,
                                              operation.exchange().describe(), deadline_.count()));
    }
    throw_if_failed();
    pace.rest(eventful);
  }
}

/// Serves the others until `laggard()` names no rank. If time runs out first, that rank goes into the failure.
template <class Laggard>
bool ProcessHub::outwait(const Laggard& laggard) {
  Deadline limit = deadline_;
  bool in_grace = false;
  for (Pace pace;;) {
    const bool eventful = progress();
    const std::optional<int> rank = laggard();
    if (!rank) return true;
    if (!in_grace && failure_ && failure_->cause == Alarm::Cause::timeout) {
      in_grace = true;
      limit = pace.waited() + grace;
    }
    if (!eventful && pace.waited() >= limit) {
      // The rank that a timeout names may itself have been waiting, for this one.
      if (failure_) failure_->reason += fmt::format("; rank {} is not responding", *rank);
      fail(Alarm::Cause::timeout,
           fmt::format("rank {} did not end within {:g} s of rank {}", *rank, deadline_.count(), mailbox_.rank()));
      return false;
    }
    pace.rest(eventful);
  }
}

void ProcessHub::leave() {
  left_[mailbox_.rank()] = true;
  // A rank that has yet to hear the alarm would otherwise blame this one for ending.
  if (failure_) tell_others(*failure_);
  tell_others(Farewell{});
  const auto still_running = [this] {
    const auto found = std::find(left_.begin(), left_.end(), false);
    return found == left_.end() ? std::nullopt : std::optional(static_cast<int>(found - left_.begin()));
  };
  if (!outwait(still_running)) return;

  closing_ = true;
  mailbox_.start_closing();
  if (outwait([this] { return mailbox_.unsettled_rank(); })) mailbox_.close();
}

}  // namespace tessera::detail::mpi
