#pragma once
// The batch split (dual-batch overlap): a schedule that hides one half-batch's all-to-alls behind the other's compute.

#include <array>
#include <cstddef>
#include <functional>

#include "tessera/nn/block.hpp"

namespace tessera {

/// Calls `work(0)` and `work(1)` in turns, on the calling thread. Each hands over whenever it waits for an exchange
/// through `Pass::wait` of its own pass. For two halves of a batch that go through MoE layers, that gives:
///
///   compute:   attend A | attend B | experts A | experts B | attend A, next layer | ...
///   exchange:           | send A   | send B    | return A  | return B             | ...
///
/// The order is the same on every rank and in every run. The backward pass mirrors it, since starting an exchange and
/// waiting for it are each other's gradient. If either call throws, the other is unwound and the exception passed on.
void run_in_turns(Rank& rank, const std::array<Pass*, 2>& passes, const std::function<void(std::size_t)>& work);

}  // namespace tessera
