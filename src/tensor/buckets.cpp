#include "tensor/buckets.hpp"

#include <algorithm>
#include <memory>
#include <ranges>
#include <utility>

namespace tessera::detail {
namespace {

struct Bucket {
  ReshardStep::Kind kind;
  Axes group;
  DType dtype;
  std::int64_t bytes = 0;
  std::vector<std::size_t> moves{};
};

/// One tensor's place in a buffer that has a row for each member. `parts` are as `PreparedMove::parts` gives them.
View columns_of(const Array& buffer, std::int64_t first, const Dims& parts) {
  const std::int64_t width = buffer.size() / parts[1];
  View view = buffer.view({parts[1], width}).slice(1, first, parts[0] * parts[2]);
  view.shape = parts;
  view.strides = {parts[2], width, 1};
  return view;
}

/// The arrays one after another. Each is released once it is copied.
Array concatenated(Device& device, std::vector<Array>& arrays) {
  std::int64_t size = 0;
  for (const Array& array : arrays) size += array.size();
  Array buffer = device.empty(arrays[0].dtype(), {size});
  for (std::int64_t first = 0; Array & held : arrays) {
    const Array array = std::exchange(held, {});
    device.run(kernels::Copy{array.view({array.size()}), buffer.flat_part(first, array.size()).view()});
    first += array.size();
  }
  return buffer;
}

std::vector<Arrival> consecutive_results(Transfer transfer, const std::vector<Dims>& shapes) {
  const auto shared = std::make_shared<Transfer>(std::move(transfer));
  std::vector<Arrival> arrivals;
  for (std::int64_t first = 0; const Dims& shape : shapes) {
    arrivals.emplace_back(
        [shared, first, shape] { return shared->wait().flat_part(first, element_count(shape)).reshaped(shape); });
    first += element_count(shape);
  }
  return arrivals;
}

std::vector<Arrival> start_bucket(const Bucket& bucket, std::vector<PreparedMove>& moves) {
  Rank& rank = *moves[bucket.moves[0]].form.rank;
  Device& device = rank.device();
  std::vector<Array> inputs;
  std::vector<Dims> parts, results;
  for (const std::size_t index : bucket.moves) {
    PreparedMove& move = moves[index];
    inputs.push_back(std::exchange(move.local, {}));
    parts.push_back(move.parts().value_or(Dims()));
    results.push_back(move.form.in(move.steps[0].result).box().extents);
  }
  if (bucket.kind == ReshardStep::Kind::all_reduce)
    return start_all_reduces(rank, std::move(inputs), bucket.group, Reduction::sum);

  std::int64_t first = 0;
  if (bucket.kind == ReshardStep::Kind::reduce_scatter) {
    const Array buffer = device.empty(bucket.dtype, {bucket.bytes / size_of(bucket.dtype)});
    for (std::size_t i = 0; i < parts.size(); first += parts[i][0] * parts[i][2], ++i)
      device.run(kernels::Copy{std::exchange(inputs[i], {}).view(parts[i]), columns_of(buffer, first, parts[i])});
    return consecutive_results(rank.communicator().reduce_scatter(buffer, bucket.group), results);
  }
  const auto gather =
      std::make_shared<Transfer>(rank.communicator().all_gather(concatenated(device, inputs), bucket.group));
  std::vector<Arrival> arrivals;
  for (std::size_t i = 0; i < parts.size(); first += parts[i][0] * parts[i][2], ++i) {
    arrivals.emplace_back([gather, &device, first, own = parts[i], extents = results[i]] {
      const Array buffer = gather->wait();
      Array whole = device.empty(buffer.dtype(), extents);
      device.run(kernels::Copy{columns_of(buffer, first, own), whole.view(own)});
      return whole;
    });
  }
  return arrivals;
}

std::vector<Arrival> start_prepared(std::vector<PreparedMove> prepared);

/// The moves of a bucket. Those that have further collectives go on together when the first of them is asked for.
class Continuation : public std::enable_shared_from_this<Continuation> {
 public:
  Arrival add(PreparedMove move, Arrival collective) {
    if (std::ranges::all_of(move.steps | std::views::drop(1), is_local)) {
      return [rest = std::move(move), first = std::move(collective)]() mutable {
        if (first) rest.advance(std::exchange(first, nullptr)());
        return rest.local;
      };
    }
    moves_.push_back(std::move(move));
    arrivals_.push_back(std::move(collective));
    return [self = shared_from_this(), index = moves_.size() - 1] { return self->result(index); };
  }

 private:
  static bool is_local(const ReshardStep& step) { return step.kind == ReshardStep::Kind::local; }

  Array result(std::size_t index) {
    for (std::size_t i = 0; i < moves_.size(); ++i) moves_[i].advance(std::exchange(arrivals_[i], nullptr)());
    if (!moves_.empty()) arrivals_ = start_prepared(std::exchange(moves_, {}));
    return arrivals_[index]();
  }

  std::vector<PreparedMove> moves_;
  std::vector<Arrival> arrivals_;
};

std::vector<Arrival> start_prepared(std::vector<PreparedMove> prepared) {
  std::vector<Arrival> arrivals(prepared.size());
  std::vector<Bucket> buckets;
  for (std::size_t i = 0; i < prepared.size(); ++i) {
    const PreparedMove& move = prepared[i];
    const std::optional<Dims> parts = move.steps.empty() ? std::nullopt : move.parts();
    if (!parts && (move.steps.empty() || move.steps[0].kind != ReshardStep::Kind::all_reduce)) {
      arrivals[i] = move.start();
      continue;
    }
    const Bucket own{move.steps[0].kind, move.steps[0].group, move.local.dtype()};
    const std::int64_t bytes = parts ? element_count(*parts) * size_of(own.dtype) : move.local.bytes();
    auto found = std::ranges::find_if(buckets, [&](const Bucket& other) {
      return other.kind == own.kind && other.group == own.group && other.dtype == own.dtype &&
             other.bytes + bytes <= most_bucket_bytes;
    });
    if (found == buckets.end()) found = buckets.insert(found, own);
    found->bytes += bytes;
    found->moves.push_back(i);
  }
  for (const Bucket& bucket : buckets) {
    if (bucket.moves.size() == 1) {
      arrivals[bucket.moves[0]] = prepared[bucket.moves[0]].start();
      continue;
    }
    std::vector<Arrival> started = start_bucket(bucket, prepared);
    const auto rest = std::make_shared<Continuation>();
    for (std::size_t i = 0; i < started.size(); ++i)
      arrivals[bucket.moves[i]] = rest->add(std::move(prepared[bucket.moves[i]]), std::move(started[i]));
  }
  return arrivals;
}

}  // namespace

std::vector<Arrival> start_moves(std::vector<Move> moves) {
  std::vector<PreparedMove> prepared;
  prepared.reserve(moves.size());
  for (const Move& move : moves) prepared.emplace_back(move.x, move.to);
  moves.clear();
  return start_prepared(std::move(prepared));
}

std::vector<Arrival> start_all_reduces(Rank& rank, std::vector<Array> arrays, const Axes& axes, Reduction reduction) {
  std::vector<Dims> shapes(arrays.size());
  std::ranges::transform(arrays, shapes.begin(), &Array::shape);
  return consecutive_results(rank.communicator().all_reduce(concatenated(rank.device(), arrays), axes, reduction),
                             shapes);
}

}  // namespace tessera::detail
