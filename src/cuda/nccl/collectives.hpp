#pragma once
// Each kind of exchange as NCCL's calls on one lane's stream.

#include <span>

#include "comm/methods.hpp"
#include "cuda/context.hpp"
#include "cuda/nccl/communicators.hpp"

namespace tessera::detail::cuda {

class Collectives {
 public:
  /// `context` has that stream.
  Collectives(Communicators& communicators, const Context& context, bool unordered_sums);

  /// A buffer for the terms that this rank reduces itself, if there are any.
  Array room_for(const Exchange& exchange) const;
  void enqueue(const Exchange& exchange, const Array& room) const;
  /// Sends and receives as one group, so that two ranks may both send first.
  void enqueue_messages(std::span<const Exchange* const> messages) const;

 private:
  /// Sends to and receives from each member.
  void swap_parts(const Exchange& exchange, std::span<const Array> outgoing, std::span<const Array> incoming) const;
  /// Every member's `own` goes to its place among `parts`, which are consecutive.
  void gather(const Exchange& exchange, const Array& own, std::span<const Array> parts) const;
  void sum_in_order(const Exchange& exchange, const Array& room) const;
  void leave_sum_to_nccl(const Exchange& exchange) const;
  Method method_of(const Exchange& exchange) const;

  Communicators& communicators_;
  Context context_;
  bool unordered_sums_;
};

}  // namespace tessera::detail::cuda
