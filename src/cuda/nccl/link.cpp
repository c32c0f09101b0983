#include "cuda/nccl/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <optional>
#include <utility>

#include "runtime/pace.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

Context on_communication_stream(CudaDevice& device) {
  Context context = device.context();
  context.stream = device.gpu().communication();
  return context;
}

}  // namespace

struct NcclLink::Flight {
  /// Its arrays and `room` are freed on the compute stream, so they live until that stream has waited or it is done.
  Exchange exchange;
  Array room;
  std::string description;
  Event ready, done;
  std::optional<double> first_seen_running;

  void release_memory() { exchange.input = exchange.output = room = {}; }
};

class NcclLink::Ticket final : public Request {
 public:
  Ticket(NcclLink& link, std::shared_ptr<Flight> flight) : link_(link), flight_(std::move(flight)) {}

  void wait() override { link_.complete(*flight_); }

 private:
  NcclLink& link_;
  std::shared_ptr<Flight> flight_;
};

class NcclLink::Endpoint final : public Transport {
 public:
  explicit Endpoint(NcclLink& link) : link_(link) {}

  std::unique_ptr<Request> start(Exchange exchange, Device& /*device*/) override {
    return std::make_unique<Ticket>(link_, link_.start(std::move(exchange)));
  }
  void check() override { link_.watch(); }

 private:
  NcclLink& link_;
};

NcclLink::NcclLink(CudaDevice& device, Communicators& communicators, bool unordered_sums)
    : device_(device),
      gpu_(device.gpu()),
      communicators_(communicators),
      collectives_(communicators, on_communication_stream(device), unordered_sums) {
  gpu_.watchdog = [this] { watch(); };
  deadline_keeper_ = std::jthread([this](const std::stop_token& stop) { keep_deadline(stop); });
}

NcclLink::~NcclLink() {
  abandon(Deadline(0));
  gpu_.watchdog = nullptr;
}

void NcclLink::abandon(Deadline grace) noexcept {
  deadline_keeper_ = {};
  const auto is_over = [](const std::shared_ptr<Flight>& flight) { return flight->done.reached(); };
  try {
    for (Pace pace; pace.waited() < grace && !std::ranges::all_of(under_way_, is_over);) pace.rest(false);
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  communicators_.abort();
  // Aborted kernels end soon, and only then may their memory go.
  cudaStreamSynchronize(gpu_.communication());
}

std::unique_ptr<Transport> NcclLink::connect() { return std::make_unique<Endpoint>(*this); }

/// Runs `action` under the lock unless the link has failed, after which NCCL may only be aborted.
template <class Action>
void NcclLink::guarded(const Action& action) {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  const Selected selected(gpu_.ordinal());
  try {
    action();
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

std::shared_ptr<NcclLink::Flight> NcclLink::start(Exchange exchange) {
  const Array room = collectives_.room_for(exchange);
  std::shared_ptr<Flight> flight;
  guarded([&] {
    forget_finished();
    flight = std::make_shared<Flight>();
    flight->description = exchange.describe();
    flight->exchange = std::move(exchange);
    flight->room = room;
    flight->ready.record(gpu_.compute());
    if (const Collective kind = flight->exchange.kind; kind == Collective::send || kind == Collective::receive) {
      return messages_.push_back(flight);
    }
    release_messages();
    under_way_.push_back(flight);
    flight->ready.hold_back(gpu_.communication());
    collectives_.enqueue(flight->exchange, room);
    flight->done.record(gpu_.communication());
  });
  return flight;
}

void NcclLink::release_messages() {
  if (messages_.empty()) return;
  const std::vector<std::shared_ptr<Flight>> flights = std::exchange(messages_, {});
  under_way_.insert(under_way_.end(), flights.begin(), flights.end());
  std::vector<const Exchange*> exchanges;
  exchanges.reserve(flights.size());
  for (const auto& flight : flights) exchanges.push_back(&flight->exchange);
  flights.back()->ready.hold_back(gpu_.communication());
  collectives_.enqueue_messages(exchanges);
  for (const auto& flight : flights) flight->done.record(gpu_.communication());
}

void NcclLink::complete(Flight& flight) {
  guarded([&] {
    release_messages();
    flight.done.hold_back(gpu_.compute());
    flight.release_memory();
  });
}

void NcclLink::forget_finished() {
  for (; !under_way_.empty() && under_way_.front()->done.reached(); under_way_.pop_front()) {
    under_way_.front()->release_memory();
  }
}

void NcclLink::watch() {
  guarded([&] {
    communicators_.check();
    forget_finished();
    require_progress();
  });
}

/// The timeout counts from when this rank's own part could begin, however long the work before it takes.
void NcclLink::require_progress() {
  const auto running = std::ranges::find_if(under_way_, [](const auto& flight) { return !flight->done.reached(); });
  if (running == under_way_.end() || !(*running)->ready.reached()) return;
  Flight& oldest = **running;
  const double now = awake_.elapsed().count(), limit = communicators_.deadline().count();
  if (!oldest.first_seen_running) oldest.first_seen_running = now;
  if (now - *oldest.first_seen_running < limit) return;
  throw CommunicationError(fmt::format("the {} did not finish within {:g} s: a rank did not join it, or is in another",
                                       oldest.description, limit));
}

void NcclLink::keep_deadline(const std::stop_token& stop) {
  const Deadline pause = std::clamp(communicators_.deadline() / 4, Deadline(0.01), AwakeClock::reading_interval);
  std::condition_variable_any timer;
  std::unique_lock lock(mutex_);
  while (!timer.wait_for(lock, stop, pause, [&] { return stop.stop_requested() || failure_; })) {
    if (under_way_.empty()) continue;
    try {
      guarded([&] { require_progress(); });
    } catch (const Error&) {
      communicators_.abort();  // This unblocks the host, which then finds `failure_`.
    }
  }
}

void NcclLink::finish() {
  guarded([&] { release_messages(); });
  device_.synchronize();
}

bool NcclLink::idle() {
  guarded([&] { forget_finished(); });
  return under_way_.empty();
}

void NcclLink::drain() {
  if (idle()) return;
  const std::shared_ptr<Flight> last = under_way_.back();
  gpu_.await(last->done);
  guarded([&] { forget_finished(); });
}

}  // namespace tessera::detail::cuda
