#pragma once
// What moving tokens to their experts costs, on two ranks of one thread each.

#include <cstdint>

#include "tessera/runtime/communicator.hpp"

namespace tessera::bench {

/// `dispatch` and `combine` beside a plain copy, in bytes read and written per second by both ranks together.
struct DispatchMeasurement {
  double seconds = 0;
  double bytes_per_second = 0;  ///< Counts each token and each of its rows once on the way out, and once back.
  double copy_bytes_per_second = 0;
};

DispatchMeasurement measure_dispatch(std::int64_t tokens_per_rank, std::int64_t width, std::int64_t experts,
                                     std::int64_t top_k);

/// A DeepSeek training pass under both schedules, with and without a slow link.
struct OverlapMeasurement {
  double plain_seconds = 0, plain_delayed_seconds = 0;
  double split_seconds = 0, split_delayed_seconds = 0;

  /// The share of the plain schedule's exchange time that the batch split does not spend.
  double hidden() const {
    return 1 - (split_delayed_seconds - split_seconds) / (plain_delayed_seconds - plain_seconds);
  }
};

OverlapMeasurement measure_overlap(const SimulatedLink& link);

}  // namespace tessera::bench
