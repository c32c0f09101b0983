#include "tensor/route.hpp"

#include <limits>
#include <vector>

namespace tessera::detail {
namespace {

using Ints = std::vector<std::int32_t>;

/// What a device without values assumes: that every rank spreads its assignments evenly over the experts.
Ints balanced_counts(std::int64_t size, std::int64_t assignments, std::int64_t experts) {
  Ints counts(size);
  for (std::int64_t i = 0; i < size; ++i) {
    counts[i] = static_cast<std::int32_t>(assignments / experts + (i % experts < assignments % experts ? 1 : 0));
  }
  return counts;
}

void require_indexable(std::int64_t rows) {
  if (rows <= std::numeric_limits<std::int32_t>::max()) return;
  throw InputError("dispatch: a rank would have " + std::to_string(rows) +
                   " rows, which is 2^31 or more. Use microbatches.");
}

}  // namespace

Route::Route(const Value& choices, const Form& experts)
    : choices_(choices.form()),
      experts_(experts),
      exchange_axes_(experts.layout.splitting() & choices.layout().splitting()) {
  Device& device = choices.device();
  const Array keys = choices.local().flat_part(0, choices.local().size());
  require_indexable(keys.size());
  const std::int64_t all = experts.shape[0].size;
  const Box served = exchange_axes_.empty() ? experts.box() : Box::whole({all});
  order_ = device.empty(DType::int32, keys.shape());
  places_ = device.empty(DType::int32, keys.shape());
  const Array counts = device.empty(DType::int32, served.extents);
  device.run(kernels::SortKeys{keys.view(), order_.view(), places_.view(), counts.view(), served.origin[0], all});
  // Each peer needs only the counts of its own experts.
  own_counts_ = counts;
  counts_ = choices.rank().communicator().all_to_all(counts, exchange_axes_);
}

const Route::Counted& Route::counted() {
  if (counted_) return *counted_;
  Device& device = choices_.device();
  const Array arrived = counts_.value().wait();
  const std::int64_t members = choices_.rank->mesh().size_of(exchange_axes_);
  const std::int64_t own_experts = experts_.box().extents[0];
  if (members == 1 && own_experts == experts_.shape[0].size) {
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
  const Ints outgoing = device.holds_values()
                            ? device.download<std::int32_t>(own_counts_)
                            : balanced_counts(own_counts_.size(), order_.size(), experts_.shape[0].size);
  Ints incoming = of_peers.get<std::int32_t>();  // [sender, expert]
  if (!device.holds_values()) {
    const std::int64_t first =
        choices_.rank->mesh().index_in_group(choices_.rank->index(), exchange_axes_) * own_experts;
    for (std::int64_t i = 0; i < std::ssize(incoming); ++i) incoming[i] = outgoing[first + i % own_experts];
  }

  Counted found{.sent = Communicator::Counts(members),
                .received = Communicator::Counts(members),
                .sent_runs = {outgoing.begin(), outgoing.end()},
                .received_runs = {incoming.begin(), incoming.end()}};
  for (std::int64_t i = 0; i < members * own_experts; ++i) {
    found.sent[i / own_experts] += outgoing[i];
    found.received[i / own_experts] += incoming[i];
    found.sent_rows += outgoing[i];
    found.received_rows += incoming[i];
  }
  require_indexable(found.received_rows);

  Ints sizes(own_experts);
  for (std::int64_t i = 0; i < members * own_experts; ++i) sizes[i % own_experts] += incoming[i];
  found.sizes = device.upload<std::int32_t>(sizes, {own_experts}).with_host_copy(sizes);
  found.order = order_.flat_part(0, found.sent_rows);
  if (members > 1 && own_experts > 1) {
    found.expert_rows = device.empty(DType::int32, {found.received_rows});
    device.run(kernels::PlaceRuns{arrived.view({members, own_experts}), found.expert_rows.view()});
  }
  return counted_.emplace(std::move(found));
}

}  // namespace tessera::detail
