#include "cuda/nccl/collectives.hpp"

#include <algorithm>
#include <vector>

#include "comm/shared_memory_collectives.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

/// Up to this size, a second round costs an all-reduce more than sending everything to everyone.
constexpr std::int64_t small_bytes = 16384;

bool reduces_in_parts(const Exchange& exchange) {
  return exchange.group.size() > 2 && exchange.input.bytes() > small_bytes;
}

std::vector<Array> parts_of(const Array& array, const std::vector<std::int64_t>& counts) {
  std::vector<Array> parts;
  parts.reserve(counts.size());
  for (std::int64_t first = 0; const std::int64_t count : counts) {
    parts.push_back(array.flat_part(first, count));
    first += count;
  }
  return parts;
}

std::vector<Array> even_parts(const Array& array, std::size_t members) {
  std::vector<Array> parts(members);
  for (std::size_t i = 0; i < members; ++i) parts[i] = even_part(array, members, i);
  return parts;
}

/// Whether NCCL's own collectives fit: they need equal parts, in the order of the mesh.
bool is_regular(const Exchange& exchange, std::span<const Array> parts) {
  return std::ranges::is_sorted(exchange.group) &&
         std::ranges::all_of(parts, [&](const Array& part) { return part.size() == parts[0].size(); });
}

void* address_of(const Array& array) { return array.view().data(); }

/// Makes `calls` one group, which is closed even if one of them fails.
template <class Calls>
void as_group(const Communicators& communicators, ncclComm_t communicator, const std::string& what,
              const Calls& calls) {
  communicators.accept(nccl().group_start(), what);
  ncclResult_t failure = ncclSuccess;
  calls([&failure](ncclResult_t status) {
    failure = status == ncclSuccess || status == ncclInProgress ? failure : status;
  });
  const ncclResult_t status = nccl().group_end();
  communicators.settle(failure != ncclSuccess ? failure : status, communicator, what);
}

}  // namespace

Collectives::Collectives(const Communicators& communicators, const Context& context, bool unordered_sums)
    : communicators_(communicators), context_(context), unordered_sums_(unordered_sums) {
  // Warm-up: a kernel's first launch can wait for all running kernels, and this one's would follow a collective.
  const Array term = context.device.full(DType::float32, {1, 1}, 0);
  Context on_compute_stream = context;
  on_compute_stream.stream = context.device.cuda_stream().value_or(nullptr);
  combine_terms(Reduction::sum, term.view(), term.view(), on_compute_stream);
}

/// Only float32 sums may be left to NCCL: its bfloat16 sums round at every step, and its maximum drops a NaN.
bool Collectives::leaves_sum_to_nccl(const Exchange& exchange) const {
  return unordered_sums_ && exchange.reduction == Reduction::sum && exchange.input.dtype() == DType::float32 &&
         (exchange.kind == Collective::all_reduce ||
          is_regular(exchange, parts_of(exchange.input, exchange.input_counts)));
}

Array Collectives::room_for(const Exchange& exchange) const {
  const bool whole = exchange.kind == Collective::all_reduce;
  if ((!whole && exchange.kind != Collective::reduce_scatter) || leaves_sum_to_nccl(exchange)) return {};
  const std::size_t members = exchange.group.size();
  const Array own =
      whole && reduces_in_parts(exchange) ? even_part(exchange.output, members, exchange.member) : exchange.output;
  return context_.device.empty(own.dtype(), {static_cast<std::int64_t>(members), own.size()});
}

void Collectives::swap_parts(const Exchange& exchange, std::span<const Array> outgoing,
                             std::span<const Array> incoming) const {
  ncclComm_t communicator = communicators_.along(exchange.axes);
  std::vector<int> in_order = exchange.group;
  std::ranges::sort(in_order);
  as_group(communicators_, communicator, "the " + exchange.describe(), [&](const auto& note) {
    for (int member = 0; member < std::ssize(exchange.group); ++member) {
      const Array &from = outgoing[member], &to = incoming[member];
      if (member == exchange.member && address_of(from) == address_of(to)) continue;
      const auto peer = static_cast<int>(std::ranges::lower_bound(in_order, exchange.group[member]) - in_order.begin());
      // An empty message is a message too, so both ends always post it.
      note(nccl().send(address_of(from), from.bytes(), ncclUint8, peer, communicator, context_.stream));
      note(nccl().receive(address_of(to), to.bytes(), ncclUint8, peer, communicator, context_.stream));
    }
  });
}

void Collectives::gather(const Exchange& exchange, const Array& own, std::span<const Array> parts) const {
  if (!is_regular(exchange, parts)) return swap_parts(exchange, std::vector(parts.size(), own), parts);
  ncclComm_t communicator = communicators_.along(exchange.axes);
  communicators_.settle(
      nccl().all_gather(address_of(own), address_of(parts[0]), own.bytes(), ncclUint8, communicator, context_.stream),
      communicator, "the " + exchange.describe());
}

void Collectives::combine(const Exchange& exchange, const Array& terms, const Array& out) const {
  combine_terms(exchange.reduction, terms.view(), out.view(), context_);
}

void Collectives::enqueue(const Exchange& exchange, const Array& room) const {
  const Array &input = exchange.input, &output = exchange.output;
  const std::size_t members = exchange.group.size();
  if (exchange.kind == Collective::all_gather) return gather(exchange, input, parts_of(output, exchange.output_counts));
  if (exchange.kind == Collective::all_to_all) {
    return swap_parts(exchange, parts_of(input, exchange.input_counts), parts_of(output, exchange.output_counts));
  }
  if (!room) {
    ncclComm_t communicator = communicators_.along(exchange.axes);
    const auto sum = exchange.kind == Collective::all_reduce ? nccl().all_reduce : nccl().reduce_scatter;
    return communicators_.settle(
        sum(address_of(input), address_of(output), output.size(), ncclFloat32, ncclSum, communicator, context_.stream),
        communicator, "the " + exchange.describe());
  }

  // NCCL promises no order for its sums. So it only moves the terms, and a kernel adds them in the members' order.
  const std::vector<Array> terms = even_parts(room, members);
  if (exchange.kind == Collective::reduce_scatter) {
    swap_parts(exchange, parts_of(input, exchange.input_counts), terms);
    combine(exchange, room, output);
  } else if (!reduces_in_parts(exchange)) {
    gather(exchange, input, terms);
    combine(exchange, room, output);
  } else {
    const std::vector<Array> results = even_parts(output, members);
    swap_parts(exchange, even_parts(input, members), terms);
    combine(exchange, room, results[exchange.member]);
    gather(exchange, results[exchange.member], results);
  }
}

void Collectives::enqueue_messages(std::span<const Exchange* const> messages) const {
  ncclComm_t world = communicators_.world();
  as_group(communicators_, world, "the " + messages[0]->describe(), [&](const auto& note) {
    for (const Exchange* message : messages) {
      const Array &from = message->input, &to = message->output;
      note(from ? nccl().send(address_of(from), from.bytes(), ncclUint8, message->group[1], world, context_.stream)
                : nccl().receive(address_of(to), to.bytes(), ncclUint8, message->group[0], world, context_.stream));
    }
  });
}

}  // namespace tessera::detail::cuda
