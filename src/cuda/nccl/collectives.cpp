#include "cuda/nccl/collectives.hpp"

#include <algorithm>
#include <vector>

#include "comm/shared_memory_collectives.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

std::vector<Array> even_parts(const Array& array, std::size_t members) {
  std::vector<Array> parts(members);
  for (std::size_t i = 0; i < members; ++i) parts[i] = even_part(array, members, i);
  return parts;
}

void* address_of(const Array& array) { return array.view().data(); }

}  // namespace

Collectives::Collectives(Communicators& communicators, const Context& context, bool unordered_sums)
    : communicators_(communicators), context_(context), unordered_sums_(unordered_sums) {
  // Warm-up: a kernel's first launch can wait for all running kernels, and these ones' would follow a collective.
  const Array term = context.device.full(DType::float32, {1, 1}, 0);
  Context on_compute_stream = context;
  on_compute_stream.stream = context.device.cuda_stream().value_or(nullptr);
  combine_terms(Reduction::sum, term.view(), term.view(), on_compute_stream);
  flip_ordered_bits(term.view(), term.view(), /*back=*/false, on_compute_stream);
}

Method Collectives::method_of(const Exchange& exchange) const {
  return nccl_method(exchange, !communicators_.hosts().empty(), unordered_sums_);
}

Array Collectives::room_for(const Exchange& exchange) const {
  return method_of(exchange) == Method::ordered_sum ? room_for_terms(exchange, context_.device) : Array();
}

void Collectives::swap_parts(const Exchange& exchange, std::span<const Array> outgoing,
                             std::span<const Array> incoming) const {
  ncclComm_t communicator = communicators_.of(exchange);
  communicators_.as_group(communicator, "the " + exchange.describe(), [&](const auto& note) {
    for (int member = 0; member < std::ssize(exchange.group); ++member) {
      const Array &from = outgoing[member], &to = incoming[member];
      if (member == exchange.member && address_of(from) == address_of(to)) continue;
      // An empty message is a message too, so both ends always post it.
      note(nccl().send(address_of(from), from.bytes(), ncclUint8, member, communicator, context_.stream));
      note(nccl().receive(address_of(to), to.bytes(), ncclUint8, member, communicator, context_.stream));
    }
  });
}

void Collectives::gather(const Exchange& exchange, const Array& own, std::span<const Array> parts) const {
  if (std::ranges::any_of(parts, [&](const Array& part) { return part.size() != own.size(); }))
    return swap_parts(exchange, std::vector(parts.size(), own), parts);
  ncclComm_t communicator = communicators_.of(exchange);
  communicators_.settle(
      nccl().all_gather(address_of(own), address_of(parts[0]), own.bytes(), ncclUint8, communicator, context_.stream),
      communicator, "the " + exchange.describe());
}

void Collectives::leave_sum_to_nccl(const Exchange& exchange) const {
  const View from = exchange.input.view(), to = exchange.output.view();
  const bool sums = exchange.reduction == Reduction::sum, is_real = from.dtype == DType::float32;
  const bool as_bits = is_real && !sums;  // NCCL's maximum of floats drops a NaN.
  if (as_bits) flip_ordered_bits(from, to, /*back=*/false, context_);
  ncclComm_t communicator = communicators_.of(exchange);
  const auto call = exchange.kind == Collective::all_reduce ? nccl().all_reduce : nccl().reduce_scatter;
  communicators_.settle(
      call((as_bits ? to : from).data(), to.data(), to.size(), is_real && sums ? ncclFloat32 : ncclInt32,
           sums ? ncclSum : ncclMax, communicator, context_.stream),
      communicator, "the " + exchange.describe());
  if (as_bits) flip_ordered_bits(to, to, /*back=*/true, context_);
}

// NCCL promises no order for its sums. So it only moves the terms, and a kernel adds them in the members' order.
void Collectives::sum_in_order(const Exchange& exchange, const Array& room) const {
  const Array &input = exchange.input, &output = exchange.output;
  const std::size_t members = exchange.group.size();
  const std::vector<Array> terms = even_parts(room, members);
  const auto combine_into = [&](const Array& out) {
    combine_terms(exchange.reduction, room.view(), out.view(), context_);
  };
  if (exchange.kind == Collective::reduce_scatter) {
    swap_parts(exchange, parts_of(input, exchange.input_counts), terms);
    combine_into(output);
  } else if (!nccl_sums_in_parts(exchange)) {
    gather(exchange, input, terms);
    combine_into(output);
  } else {
    const std::vector<Array> results = even_parts(output, members);
    swap_parts(exchange, even_parts(input, members), terms);
    combine_into(results[exchange.member]);
    gather(exchange, results[exchange.member], results);
  }
}

void Collectives::enqueue(const Exchange& exchange, const Array& room) const {
  const Array &input = exchange.input, &output = exchange.output;
  if (exchange.kind == Collective::all_gather) return gather(exchange, input, parts_of(output, exchange.output_counts));
  if (exchange.kind == Collective::all_to_all)
    return swap_parts(exchange, parts_of(input, exchange.input_counts), parts_of(output, exchange.output_counts));
  room ? sum_in_order(exchange, room) : leave_sum_to_nccl(exchange);
}

void Collectives::enqueue_messages(std::span<const Exchange* const> messages) const {
  ncclComm_t world = communicators_.for_messages(messages[0]->lane);
  communicators_.as_group(world, "the " + messages[0]->describe(), [&](const auto& note) {
    for (const Exchange* message : messages) {
      const Array &from = message->input, &to = message->output;
      note(from ? nccl().send(address_of(from), from.bytes(), ncclUint8, message->group[1], world, context_.stream)
                : nccl().receive(address_of(to), to.bytes(), ncclUint8, message->group[0], world, context_.stream));
    }
  });
}

}  // namespace tessera::detail::cuda
