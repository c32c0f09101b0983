#include "tessera/runtime/communicator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <thread>
#include <utility>

#include "comm/padding.hpp"
#include "comm/row_map.hpp"
#include "comm/traffic.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

using Counts = Communicator::Counts;

std::int64_t total(const Counts& counts) { return std::accumulate(counts.begin(), counts.end(), std::int64_t{0}); }

void require(bool holds, const detail::Exchange& exchange, std::string_view rule) {
  if (!holds) throw InputError(fmt::format("{}: {}", exchange.describe(), rule));
}

void require_array(Collective kind, const Array& input) {
  if (!input) throw InputError(fmt::format("{}: it was given no array", to_string(kind)));
}

void require_counts(const Counts& counts, const detail::Exchange& exchange) {
  require(counts.size() == exchange.group.size() && std::ranges::min(counts) >= 0, exchange,
          "it needs one count for each member, and none may be negative");
}

/// `counts`, checked, or `each` for every member if there are none.
Counts or_equal(Counts counts, std::int64_t each, const detail::Exchange& exchange) {
  if (counts.empty()) counts.assign(exchange.group.size(), each);
  require_counts(counts, exchange);
  return counts;
}

void cut_input(detail::Exchange& exchange, Counts counts) {
  const std::int64_t size = exchange.input.size();
  exchange.input_counts = or_equal(std::move(counts), size / std::ssize(exchange.group), exchange);
  require(total(exchange.input_counts) == size, exchange, "the members' parts do not add up to the input");
}

std::int64_t bytes_for_others(const detail::Exchange& exchange) {
  return (total(exchange.input_counts) - exchange.input_counts[exchange.member]) * size_of(exchange.input.dtype());
}

Counts times(Counts counts, std::int64_t factor) {
  for (std::int64_t& count : counts) count *= factor;
  return counts;
}

void require_fitting_map(const detail::Exchange& exchange, const Counts& sent, const Counts& received,
                         const detail::RowMap& map) {
  const Dims& shape = exchange.input.shape();
  require(shape.size() == 2, exchange, "rows come from a matrix");
  for (const Counts* counts : {&sent, &received}) require_counts(*counts, exchange);
  require(sent[exchange.member] == received[exchange.member], exchange, "this member's two counts for itself differ");
  require(total(sent) == (map.index ? map.index.size() : shape[0]), exchange,
          "the members' parts do not add up to the rows that are sent");
  require(!map.places || map.places.size() == total(received), exchange, "each row that arrives needs one place");
  require(map.index ? map.divisor >= 1 : map.divisor == 1 && !map.weights, exchange,
          "weights and a divisor, which must be positive, need an index");
  require(!map.weights || map.weights.size() == shape[0] * map.divisor, exchange,
          "each value that the index can take needs one weight");
  if (map.runs.empty()) return;
  Counts in_runs(sent.size());
  const std::size_t each = map.runs.size() / sent.size();
  for (std::size_t run = 0; run < each * sent.size(); ++run) in_runs[run / each] += map.runs[run];
  require(map.runs.size() == each * sent.size() && in_runs == sent && std::ranges::min(map.runs) >= 0, exchange,
          "the runs do not cut each member's rows");
}

/// Ends no earlier than a simulated link would, and notes its times on a timeline if there is one.
class TimedRequest final : public detail::Request {
 public:
  TimedRequest(std::unique_ptr<Request> request, Timeline::Span span, double earliest_end,
               std::shared_ptr<Timeline> timeline)
      : request_(std::move(request)),
        span_(std::move(span)),
        earliest_end_(earliest_end),
        timeline_(std::move(timeline)) {}

  void wait() override {
    const double start = Timeline::now();
    if (request_) request_->wait();
    std::this_thread::sleep_for(Deadline(earliest_end_ - Timeline::now()));
    if (!timeline_) return;
    span_.end = Timeline::now();
    timeline_->spans.push_back(span_);
    timeline_->spans.push_back({Timeline::Track::wait, span_.name, start, span_.end});
  }

 private:
  std::unique_ptr<Request> request_;
  Timeline::Span span_;
  double earliest_end_;
  std::shared_ptr<Timeline> timeline_;
};

void require_summable(const detail::Exchange& exchange) {
  require(size_of(exchange.input.dtype()) > 1 && exchange.input.dtype() != DType::float16, exchange,
          "only float32, bfloat16 and int32 can be combined");
}

/// A ring would round a narrow sum at every hop.
bool travels_wide(const detail::Exchange& exchange) {
  return exchange.crosses_hosts && exchange.group.size() > 2 && exchange.input.dtype() == DType::bfloat16;
}

auto narrowing_on(Device& device) {
  return [&device](const Array& wide) { return device.convert(wide, DType::bfloat16); };
}

}  // namespace

std::string_view to_string(Collective collective) {
  switch (collective) {
    case Collective::all_reduce: return "all-reduce";
    case Collective::all_gather: return "all-gather";
    case Collective::reduce_scatter: return "reduce-scatter";
    case Collective::all_to_all: return "all-to-all";
    case Collective::send: return "send";
    case Collective::receive: return "receive";
  }
  return "unknown";
}

std::string detail::Exchange::describe() const {
  const Array& array = input ? input : output;
  return fmt::format("{}{} of {} {} over {}", to_string(kind), reduction == Reduction::max ? " (max)" : "",
                     rows ? total(input_counts) : array.size(), to_string(array.dtype()), to_string(axes));
}

Transfer::Transfer(Array result, std::shared_ptr<detail::Request> request)
    : result_(std::move(result)), request_(std::move(request)) {}

Transfer Transfer::then(std::function<Array(const Array&)> step) && {
  finish_ = [first = std::move(finish_), step = std::move(step)](const Array& arrived) {
    return step(first ? first(arrived) : arrived);
  };
  return std::move(*this);
}

Array Transfer::wait() {
  if (request_) request_->wait();
  request_.reset();
  if (finish_) result_ = finish_(result_);
  finish_ = nullptr;
  return result_;
}

Communicator::Communicator(const Mesh& mesh, int rank, Device& device, std::unique_ptr<detail::Transport> transport)
    : mesh_(mesh), rank_(rank), device_(device), transport_(std::move(transport)) {}

detail::Exchange Communicator::prepare(Collective kind, const Axes& axes, const Array& input) const {
  if (kind != Collective::send && kind != Collective::receive) require_array(kind, input);
  if ((Axes{} | axes) != axes) {
    throw InputError(fmt::format("{}: an axis is named twice in {}", to_string(kind), to_string(axes)));
  }
  detail::Exchange exchange{.kind = kind,
                            .axes = axes & mesh_.active_axes(),
                            .group = mesh_.group(rank_, axes),
                            .member = mesh_.index_in_group(rank_, axes),
                            .input = input,
                            .lane = lane_};
  if (exchange.group.size() == 1) return exchange;
  const std::span<const int> hosts = transport_->hosts();
  exchange.crosses_hosts =
      !hosts.empty() && std::ranges::any_of(exchange.group, [&](int other) { return hosts[other] != hosts[rank_]; });
  return exchange;
}

detail::Exchange Communicator::prepare_message(Collective kind, const Axes& axes, int peer) const {
  detail::Exchange exchange = prepare(kind, axes, {});
  if (peer < 0 || peer >= std::ssize(exchange.group) || peer == exchange.member) {
    throw InputError(fmt::format("{}: member {} of {} over {} has no peer {}", to_string(kind), exchange.member,
                                 exchange.group.size(), to_string(axes), peer));
  }
  const int other = exchange.group[peer];
  exchange.member = kind == Collective::send ? 0 : 1;
  exchange.group = kind == Collective::send ? std::vector{rank_, other} : std::vector{other, rank_};
  return exchange;
}

Transfer Communicator::start(detail::Exchange exchange, std::int64_t bytes) {
  const Traffic entry{exchange.kind, mesh_.active_axes() & exchange.axes,
                      (exchange.input ? exchange.input : exchange.output).dtype()};
  auto found = std::ranges::find_if(traffic_, [&](const Traffic& other) {
    return other.kind == entry.kind && other.axes == entry.axes && other.dtype == entry.dtype;
  });
  if (found == traffic_.end()) found = traffic_.insert(found, entry);
  found->calls += 1;
  found->bytes += bytes;
  Array result = exchange.output;
  const SimulatedLink link = link_.only.value_or(exchange.kind) == exchange.kind ? link_ : SimulatedLink{};
  const bool simulated = link.latency_seconds > 0 || link.bytes_per_second > 0;
  if (!simulated && !device_.timeline()) return {std::move(result), transport_->start(std::move(exchange), device_)};

  const Timeline::Span span{Timeline::Track::transfer, exchange.describe(), Timeline::now()};
  const double sending = link.bytes_per_second > 0 ? static_cast<double>(bytes) / link.bytes_per_second : 0;
  link_busy_until_ = std::max(link_busy_until_, span.start) + sending;
  return {std::move(result),
          std::make_shared<TimedRequest>(transport_->start(std::move(exchange), device_), span,
                                         simulated ? link_busy_until_ + link.latency_seconds : 0, device_.timeline())};
}

Transfer Communicator::all_reduce(const Array& input, const Axes& axes, Reduction reduction) {
  detail::Exchange exchange = prepare(Collective::all_reduce, axes, input);
  exchange.reduction = reduction;
  require_summable(exchange);
  const std::int64_t members = std::ssize(exchange.group);
  if (members == 1) return {input, nullptr};
  if (travels_wide(exchange))
    return all_reduce(device_.convert(input, DType::float32), axes, reduction).then(narrowing_on(device_));
  exchange.output = device_.empty(input.dtype(), input.shape());
  return start(std::move(exchange), 2 * input.bytes() * (members - 1) / members);
}

Transfer Communicator::all_gather(const Array& input, const Axes& axes, Counts counts) {
  detail::Exchange exchange = prepare(Collective::all_gather, axes, input);
  exchange.output_counts = or_equal(std::move(counts), input.size(), exchange);
  require(exchange.output_counts[exchange.member] == input.size(), exchange, "this member's count is not its size");
  const std::int64_t members = std::ssize(exchange.group);
  if (members == 1) return {input.flat_part(0, input.size()), nullptr};
  const auto [least, most] = std::ranges::minmax(exchange.output_counts);
  if (least < most && transport_->needs_equal_parts()) {
    return all_gather(detail::with_padded_parts(device_, input, {input.size()}, most), axes)
        .then([&device = device_, parts = exchange.output_counts](const Array& padded) {
          return detail::without_padding(device, padded, parts);
        });
  }
  exchange.output = device_.empty(input.dtype(), {total(exchange.output_counts)});
  return start(std::move(exchange), input.bytes() * (members - 1));
}

Transfer Communicator::reduce_scatter(const Array& input, const Axes& axes, Counts counts) {
  detail::Exchange exchange = prepare(Collective::reduce_scatter, axes, input);
  require_summable(exchange);
  cut_input(exchange, std::move(counts));
  if (exchange.group.size() == 1) return {input.flat_part(0, input.size()), nullptr};
  const Counts& parts = exchange.input_counts;
  if (travels_wide(exchange))
    return reduce_scatter(device_.convert(input, DType::float32), axes, parts).then(narrowing_on(device_));
  const auto [least, most] = std::ranges::minmax(parts);
  if (least < most && transport_->needs_equal_parts()) {
    return reduce_scatter(detail::with_padded_parts(device_, input, parts, most), axes)
        .then([own = parts[exchange.member]](const Array& padded) { return padded.flat_part(0, own); });
  }
  exchange.output = device_.empty(input.dtype(), {parts[exchange.member]});
  const std::int64_t bytes = bytes_for_others(exchange);
  return start(std::move(exchange), bytes);
}

Transfer Communicator::all_to_all(const Array& input, const Axes& axes, Counts send_counts, Counts receive_counts) {
  detail::Exchange exchange = prepare(Collective::all_to_all, axes, input);
  cut_input(exchange, std::move(send_counts));
  const std::int64_t kept = exchange.input_counts[exchange.member];
  exchange.output_counts = or_equal(std::move(receive_counts), kept, exchange);
  require(exchange.output_counts[exchange.member] == kept, exchange, "this member's two counts for itself differ");
  if (exchange.group.size() == 1) return {input.flat_part(0, input.size()), nullptr};
  exchange.output = device_.empty(input.dtype(), {total(exchange.output_counts)});
  const std::int64_t bytes = bytes_for_others(exchange);
  return start(std::move(exchange), bytes);
}

Transfer Communicator::all_to_all_rows(const Array& input, const Axes& axes, const Counts& send_rows,
                                       const Counts& receive_rows, const detail::RowMap& map) {
  detail::Exchange exchange = prepare(Collective::all_to_all, axes, input);
  require_fitting_map(exchange, send_rows, receive_rows, map);
  const std::int64_t width = input.shape()[1];
  const Dims arriving{total(receive_rows), width};
  if (exchange.group.size() == 1) return {detail::mapped_rows(input, map, device_), nullptr};

  if (!transport_->maps_rows()) {
    const Array packed = detail::mapped_rows(input, {map.index, map.divisor, map.weights}, device_);
    return all_to_all(packed, axes, times(send_rows, width), times(receive_rows, width))
        .then([&device = device_, arriving, places = map.places](const Array& arrived) {
          return detail::mapped_rows(arrived.reshaped(arriving), {.places = places}, device);
        });
  }
  exchange.input_counts = times(send_rows, width);
  exchange.output_counts = times(receive_rows, width);
  exchange.output = device_.empty(input.dtype(), arriving);
  exchange.rows = map;
  const std::int64_t bytes = bytes_for_others(exchange);
  return start(std::move(exchange), bytes);
}

Transfer Communicator::send(const Array& input, const Axes& axes, int to_member) {
  require_array(Collective::send, input);
  detail::Exchange exchange = prepare_message(Collective::send, axes, to_member);
  exchange.input = input;
  return start(std::move(exchange), input.bytes());
}

Transfer Communicator::receive(DType dtype, const Dims& shape, const Axes& axes, int from_member) {
  detail::Exchange exchange = prepare_message(Collective::receive, axes, from_member);
  exchange.output = device_.empty(dtype, shape);
  return start(std::move(exchange), 0);
}

std::int64_t Communicator::bytes_sent(const Name& axis) const { return detail::total_bytes(traffic_, axis); }

}  // namespace tessera
