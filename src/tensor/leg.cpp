#include "tensor/leg.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

using Ints = std::vector<std::int32_t>;

Ints balanced_counts(std::int64_t size, const Leg::Balance& balance) {
  const auto [assignments, keys] = balance;
  Ints counts(size);
  for (std::int64_t i = 0; i < size; ++i)
    counts[i] = static_cast<std::int32_t>(assignments / keys + (i % keys < assignments % keys ? 1 : 0));
  return counts;
}

void require_indexable(std::int64_t rows) {
  if (rows <= std::numeric_limits<std::int32_t>::max()) return;
  throw InputError("dispatch: a rank would have " + std::to_string(rows) +
                   " rows, which is 2^31 or more. Use microbatches.");
}

}  // namespace

Leg::Leg(Rank& rank, const Array& keys, Servers servers, Balance balance)
    : rank_(rank), servers_(std::move(servers)), balance_(balance) {
  Device& device = rank.device();
  const Dims flat{keys.size()};
  require_indexable(keys.size());
  order_ = device.empty(DType::int32, flat);
  places_ = device.empty(DType::int32, keys.shape());
  own_counts_ = device.empty(DType::int32, {std::ssize(servers_.members) * servers_.keys_each});
  device.run(kernels::SortKeys{keys.view(flat), order_.view(), places_.view(flat), own_counts_.view(),
                               servers_.first_key, servers_.key_limit});
  // Each peer needs only the counts of its own keys.
  Communicator::Counts each(rank.mesh().size_of(axes()));
  for (const int member : servers_.members) each[member] = servers_.keys_each;
  counts_ = rank.communicator().all_to_all(own_counts_, axes(), each, each);
}

const Leg::Counted& Leg::counted() {
  if (counted_) return *counted_;
  Device& device = rank_.device();
  const Array arrived = counts_.value().wait();
  const std::int64_t peers = std::ssize(servers_.members), own_keys = servers_.keys_each;
  const std::int64_t members = rank_.mesh().size_of(axes());
  if (members == 1 && own_keys == servers_.key_limit) {
    // This rank serves all its own assignments, so the host need not wait for a count.
    const std::int64_t rows = order_.size();
    return counted_.emplace(Counted{.sent = {rows},
                                    .received = {rows},
                                    .sent_rows = rows,
                                    .received_rows = rows,
                                    .order = order_,
                                    .sizes = own_counts_.with_host_cache()});
  }
  const Readback of_peers = device.start_read(arrived);
  const Ints outgoing = device.holds_values() ? device.download<std::int32_t>(own_counts_)
                                              : balanced_counts(own_counts_.size(), balance_);
  Ints incoming = of_peers.get<std::int32_t>();  // [sender, key]
  if (!device.holds_values()) {
    const int own = rank_.mesh().index_in_group(rank_.index(), axes());
    const std::int64_t first = (std::ranges::find(servers_.members, own) - servers_.members.begin()) * own_keys;
    for (std::int64_t i = 0; i < std::ssize(incoming); ++i) incoming[i] = outgoing[first + i % own_keys];
  }

  Counted found{.sent = Communicator::Counts(members),
                .received = Communicator::Counts(members),
                .sent_runs = Communicator::Counts(members * own_keys),
                .received_runs = Communicator::Counts(members * own_keys)};
  Ints sizes(own_keys);
  for (std::int64_t i = 0; i < peers * own_keys; ++i) {
    const std::int64_t member = servers_.members[i / own_keys], run = member * own_keys + i % own_keys;
    found.sent[member] += found.sent_runs[run] = outgoing[i];
    found.received[member] += found.received_runs[run] = incoming[i];
    found.sent_rows += outgoing[i];
    found.received_rows += incoming[i];
    require_indexable(found.received_rows);
    sizes[i % own_keys] += incoming[i];
  }
  found.sizes = device.upload<std::int32_t>(sizes, {own_keys}).with_host_copy(sizes);
  found.order = order_.flat_part(0, found.sent_rows);
  if (peers > 1 && own_keys > 1) {
    found.expert_rows = device.empty(DType::int32, {found.received_rows});
    device.run(kernels::PlaceRuns{arrived.view({peers, own_keys}), found.expert_rows.view()});
  }
  return counted_.emplace(std::move(found));
}

Transfer Leg::start_rows(const Array& matrix, std::int64_t divisor, const Array& weights) {
  const Counted& known = counted();
  return rank_.communicator().all_to_all_rows(matrix, axes(), known.sent, known.received,
                                              {.index = known.order,
                                               .divisor = divisor,
                                               .weights = weights,
                                               .places = known.expert_rows,
                                               .runs = known.sent_runs});
}

Transfer Leg::start_outward(const Array& tokens, const Array& weights) {
  return start_rows(by_token(tokens), places_.shape()[1], weights);
}

Transfer Leg::start_assignments_outward(const Array& values) {
  return start_rows(values.reshaped({values.size(), 1}), 1, {});
}

Transfer Leg::start_homeward(const Array& rows) {
  const Counted& known = counted();
  return rank_.communicator().all_to_all_rows(rows, axes(), known.received, known.sent,
                                              {.index = known.expert_rows, .runs = known.received_runs});
}

Array Leg::summed(const Array& returned, const Array& weights) const {
  Array out = rank_.device().empty(returned.dtype(), {places_.shape()[0], returned.shape()[1]});
  rank_.device().run(kernels::SumRows{returned.view(), places_.view(),
                                      weights ? std::optional(weights.view(places_.shape())) : std::nullopt,
                                      out.view()});
  return out;
}

}  // namespace tessera::detail
