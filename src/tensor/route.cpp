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

Array upload(Device& device, const Ints& values) { return device.upload<std::int32_t>(values, {std::ssize(values)}); }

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
  const Ints outgoing = device.holds_values()
                            ? device.download<std::int32_t>(own_counts_)
                            : balanced_counts(own_counts_.size(), order_.size(), experts_.shape[0].size);
  Ints incoming = device.holds_values() ? device.download<std::int32_t>(arrived) : outgoing;  // [sender, expert]
  if (!device.holds_values()) {
    const std::int64_t first =
        choices_.rank->mesh().index_in_group(choices_.rank->index(), exchange_axes_) * own_experts;
    for (std::int64_t i = 0; i < std::ssize(incoming); ++i) incoming[i] = outgoing[first + i % own_experts];
  }

  Counted found{.sent = Communicator::Counts(members), .received = Communicator::Counts(members)};
  std::vector<std::int64_t> starts;  // Of each sender's rows for each expert, among the arrivals.
  for (std::int64_t i = 0; i < members * own_experts; ++i) {
    starts.push_back(found.received_rows);
    found.sent[i / own_experts] += outgoing[i];
    found.received[i / own_experts] += incoming[i];
    found.sent_rows += outgoing[i];
    found.received_rows += incoming[i];
  }
  require_indexable(found.received_rows);

  Ints sizes(own_experts);
  Ints by_expert;
  for (std::int64_t expert = 0; expert < own_experts; ++expert) {
    for (std::int64_t i = expert; i < members * own_experts; i += own_experts) {
      sizes[expert] += incoming[i];
      for (std::int32_t row = 0; members > 1 && row < incoming[i]; ++row)
        by_expert.push_back(static_cast<std::int32_t>(starts[i] + row));
    }
  }
  found.sizes = upload(device, sizes).with_host_copy(sizes);
  found.order = order_.flat_part(0, found.sent_rows);
  if (members > 1 && own_experts > 1) {
    Ints by_sender(by_expert.size());
    for (std::int32_t row = 0; row < std::ssize(by_expert); ++row) by_sender[by_expert[row]] = row;
    found.by_expert = upload(device, by_expert);
    found.by_sender = upload(device, by_sender);
  }
  return counted_.emplace(std::move(found));
}

}  // namespace tessera::detail
