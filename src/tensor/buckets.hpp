#pragma once
// Several tensors in one collective, since each call costs a latency that grows with the group.

#include <cstdint>
#include <span>
#include <vector>

#include "tensor/movement.hpp"

namespace tessera::detail {

/// A bucket of this size already hides its latency, and a larger one would only take memory.
inline constexpr std::int64_t most_bucket_bytes = std::int64_t{1} << 30;

struct Move {
  Value x;
  Layout to;
};

/// `start_move` for each. Moves share a call if they begin with the same collective, on the same element type.
std::vector<Arrival> start_moves(std::vector<Move> moves);

/// Combines each array over `axes`, all in one call. They have one element type.
std::vector<Arrival> start_all_reduces(Rank& rank, std::vector<Array> arrays, const Axes& axes, Reduction reduction);

}  // namespace tessera::detail
