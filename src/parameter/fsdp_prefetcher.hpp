#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "parameter/layer.hpp"
#include "tensor/movement.hpp"

namespace tessera::detail {

/// One way in which a parameter is gathered: its working copy or its codes, to one layout. Its owner keeps it.
struct Gather {
  ParameterState* owner;
  std::size_t derived;  ///< Which of the owner's working copies.
  Layout to;
};

/// FSDP prefetching: gathers a layer's weights in one call, and starts the next layer's while this one computes.
///
/// A training pass visits the same layers in the same order each time, whatever the model. So this notes the visits,
/// from one backward pass's end to the next, and runs ahead for as long as the next pass follows them. Otherwise, as
/// in the first step, it expects a layer to need what its neighbour has just needed.
class Prefetcher {
 public:
  static Prefetcher& of(Rank& rank);

  /// Waits for `gather` and returns its elements. Every rank must make the same calls.
  Array fetch(const std::shared_ptr<const Gather>& gather, std::uint64_t pass);
  /// Forgets the gathers under way, since a weight has changed.
  void discard() { started_.clear(); }

 private:
  struct Need {
    std::weak_ptr<const Gather> gather;
    int fetches = 1;
    Arrival arrival{};  ///< Set from its start until its last fetch.
  };
  /// Consecutive fetches of one layer's weights, or of one weight that is in no layer.
  struct Visit {
    std::shared_ptr<Layer> layer{};
    std::vector<Need> needs{};
    std::int64_t bytes = 0;

    Need* find(const std::shared_ptr<const Gather>& gather);
    /// What `other` would need in this layer's place.
    Visit mirrored_in(const std::shared_ptr<Layer>& other) const;
  };

  static constexpr std::size_t most_visits = std::size_t{1} << 14;  // Bounds `visits_` if no backward pass runs.

  void enter(const std::shared_ptr<const Gather>& gather);
  void start(Visit visit);

  std::vector<Visit> visits_, of_last_pass_;
  std::uint64_t pass_ = 0;
  int routine_ = -1;
  std::map<int, std::vector<Visit>> by_routine_;  // A pipeline's chunks and directions take turns, and each repeats.
  bool follows_last_pass_ = false;
  std::deque<Visit> started_;  // The present visit, and those after it.
};

}  // namespace tessera::detail
