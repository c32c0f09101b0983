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

/// A DeepSeek training pass under one schedule, with and without a slow link. Each is a median.
struct ScheduleTimes {
  double seconds = 0, delayed_seconds = 0;
  /// How much longer a rank stands idle in all-to-alls on the link. Unlike the difference of the two above, this
  /// leaves out the noise in the compute.
  double exposed_seconds = 0;
};

struct OverlapMeasurement {
  ScheduleTimes plain, split;

  /// The share of the plain schedule's exchange time that the batch split does not spend.
  double hidden() const { return 1 - split.exposed_seconds / plain.exposed_seconds; }
};

OverlapMeasurement measure_overlap(const SimulatedLink& link);

}  // namespace tessera::bench
