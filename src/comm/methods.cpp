#include "comm/methods.hpp"

#include <algorithm>
#include <functional>

#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail {
namespace {

bool combines(const Exchange& exchange) {
  return exchange.kind == Collective::all_reduce || exchange.kind == Collective::reduce_scatter;
}

bool are_equal(const std::vector<std::int64_t>& counts) {
  return std::ranges::adjacent_find(counts, std::not_equal_to()) == counts.end();
}

}  // namespace

Method nccl_method(const Exchange& exchange, bool several_hosts, bool unordered_sums) {
  if (exchange.kind == Collective::all_gather)
    return are_equal(exchange.output_counts) ? Method::relayed : Method::pairwise;
  if (!combines(exchange)) return Method::pairwise;
  // NCCL would round a bfloat16 sum at every hop.
  if (exchange.input.dtype() == DType::bfloat16 || !are_equal(exchange.input_counts)) return Method::ordered_sum;
  return several_hosts || unordered_sums ? Method::relayed : Method::ordered_sum;
}

Method mpi_method(const Exchange& exchange) {
  if (!combines(exchange) && exchange.kind != Collective::all_gather) return Method::pairwise;
  if (exchange.crosses_hosts) return Method::relayed;
  return combines(exchange) ? Method::ordered_sum : Method::pairwise;
}

bool nccl_sums_in_parts(const Exchange& exchange) {
  constexpr std::int64_t small_bytes = 16384;  // Up to here a second round costs more than the extra bytes.
  return exchange.kind == Collective::all_reduce && exchange.group.size() > 2 && exchange.input.bytes() > small_bytes;
}

Array room_for_terms(const Exchange& exchange, Device& device) {
  const Array own = nccl_sums_in_parts(exchange) ? even_part(exchange.output, exchange.group.size(), exchange.member)
                                                 : exchange.output;
  return device.empty(own.dtype(), {std::ssize(exchange.group), own.size()});
}

bool mpi_sums_in_tree(const Exchange& exchange) {
  return exchange.kind == Collective::all_reduce && exchange.input.bytes() <= std::int64_t{32} << 10;
}

}  // namespace tessera::detail
