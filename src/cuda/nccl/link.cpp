#include "cuda/nccl/link.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <condition_variable>
#include <optional>
#include <utility>

#include "runtime/pace.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {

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
  std::span<const int> hosts() const override { return link_.communicators_.hosts(); }
  bool needs_equal_parts() const override { return !hosts().empty(); }
  void check() override { link_.watch(); }

 private:
  NcclLink& link_;
};

NcclLink::NcclLink(CudaDevice& device, Communicators& communicators, bool unordered_sums)
    : device_(device), gpu_(device.gpu()), communicators_(communicators) {
  for (const Lane lane : {Lane::activations, Lane::weights, Lane::gradients, Lane::stages}) {
    Context context = device.context();
    context.stream = gpu_.communication(lane);
    lanes_.push_back({context.stream, {communicators, context, unordered_sums}, {communicators, gpu_, context.stream}});
  }
  gpu_.watchdog = [this] { watch(); };
  deadline_keeper_ = std::jthread([this](const std::stop_token& stop) { keep_deadline(stop); });
}

NcclLink::~NcclLink() {
  abandon(Deadline(0));
  gpu_.watchdog = nullptr;
}

void NcclLink::abandon(Deadline grace) noexcept {
  deadline_keeper_ = {};
  const auto is_over = [](const LaneState& lane) {
    return lane.under_way.empty() || lane.under_way.back()->done.reached();
  };
  try {
    for (Pace pace; pace.waited() < grace && !std::ranges::all_of(lanes_, is_over);) pace.rest(false);
  } catch (const Error&) {
    failure_ = std::current_exception();
  }
  communicators_.abort();
  // Aborted kernels end soon, and only then may their memory go.
  for (const LaneState& lane : lanes_) cudaStreamSynchronize(lane.stream);
  cudaStreamSynchronize(gpu_.control());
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
  LaneState& lane = lanes_[static_cast<std::size_t>(exchange.lane)];
  const Array room = lane.collectives.room_for(exchange);
  std::shared_ptr<Flight> flight;
  guarded([&] {
    forget_finished();
    flight = std::make_shared<Flight>();
    flight->description = exchange.describe();
    flight->exchange = std::move(exchange);
    flight->room = room;
    flight->ready.record(gpu_.compute());
    if (const Collective kind = flight->exchange.kind; kind == Collective::send || kind == Collective::receive) {
      // A pipeline orders its messages so that they need no grouping, and the next stage is waiting.
      return flight->exchange.lane == Lane::stages ? enqueue_messages({flight}, lane) : messages_.push_back(flight);
    }
    release_messages();
    // A member may be held up by an earlier exchange, and then that is the one to report.
    communicators_.connect(flight->exchange, [this] {
      for (LaneState& each : lanes_) require_progress(each);
    });
    if (!device_.context().avoided.size_checks) lane.checks.enqueue(flight->exchange);
    lane.under_way.push_back(flight);
    flight->ready.hold_back(lane.stream);
    lane.collectives.enqueue(flight->exchange, room);
    flight->done.record(lane.stream);
  });
  return flight;
}

void NcclLink::release_messages() {
  if (!messages_.empty()) enqueue_messages(std::exchange(messages_, {}), lanes_.front());
}

void NcclLink::enqueue_messages(const std::vector<std::shared_ptr<Flight>>& flights, LaneState& lane) {
  std::vector<const Exchange*> exchanges;
  exchanges.reserve(flights.size());
  for (const auto& flight : flights) exchanges.push_back(&flight->exchange);
  if (!device_.context().avoided.size_checks) lane.checks.enqueue_messages(exchanges);
  lane.under_way.insert(lane.under_way.end(), flights.begin(), flights.end());
  flights.back()->ready.hold_back(lane.stream);
  lane.collectives.enqueue_messages(exchanges);
  for (const auto& flight : flights) flight->done.record(lane.stream);
}

void NcclLink::complete(Flight& flight) {
  guarded([&] {
    release_messages();
    flight.done.hold_back(gpu_.compute());
    flight.release_memory();
  });
}

void NcclLink::forget_finished() {
  for (LaneState& lane : lanes_) {
    for (; !lane.under_way.empty() && lane.under_way.front()->done.reached(); lane.under_way.pop_front())
      lane.under_way.front()->release_memory();
    lane.checks.verify();
  }
}

bool NcclLink::has_flights() const {
  return std::ranges::any_of(lanes_, [](const LaneState& lane) { return !lane.under_way.empty(); });
}

void NcclLink::watch() {
  guarded([&] {
    communicators_.check();
    forget_finished();
    for (LaneState& lane : lanes_) require_progress(lane);
  });
}

/// The timeout counts from when this rank's own part could begin, however long the work before it takes.
void NcclLink::require_progress(LaneState& lane) {
  lane.checks.verify();
  const auto running = std::ranges::find_if(lane.under_way, [](const auto& flight) { return !flight->done.reached(); });
  if (running == lane.under_way.end() || !(*running)->ready.reached()) return;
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
    if (!has_flights()) continue;
    try {
      guarded([&] {
        for (LaneState& lane : lanes_) require_progress(lane);
      });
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
  return !has_flights();
}

void NcclLink::drain() {
  for (const LaneState& lane : lanes_) {
    if (!lane.under_way.empty()) gpu_.await(std::shared_ptr(lane.under_way.back())->done);
  }
  guarded([&] { forget_finished(); });
}

}  // namespace tessera::detail::cuda
