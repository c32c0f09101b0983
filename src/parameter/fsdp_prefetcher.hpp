#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tensor/movement.hpp"

namespace tessera::detail {

/// One way in which a parameter is gathered: its working copy or its codes, to one layout.
struct Gather {
  std::function<Value()> source;
  Layout to;
};

/// FSDP prefetching: starts a rank's next all-gathers of weights while the current weight is in use.
///
/// A training pass gathers the same weights in the same order each time, whatever the model. So this notes the order,
/// from one backward pass's end to the next, and runs ahead for as long as the next pass follows it.
class Prefetcher {
 public:
  static Prefetcher& of(Rank& rank);

  /// Waits for `gather` and returns its elements. Every rank must make the same calls.
  Array fetch(const std::shared_ptr<const Gather>& gather, std::uint64_t pass);
  /// Forgets the gathers under way, since a weight has changed.
  void discard() { started_.clear(); }

 private:
  static constexpr std::size_t lookahead = 2;
  static constexpr std::size_t longest_order = std::size_t{1} << 16;  // Bounds `order_` if no backward pass runs.

  std::vector<std::weak_ptr<const Gather>> order_;
  std::size_t position_ = 0;
  std::uint64_t pass_ = 0;
  std::deque<Arrival> started_;  // The gathers in flight, for `order_` from `position_` on.
};

}  // namespace tessera::detail
