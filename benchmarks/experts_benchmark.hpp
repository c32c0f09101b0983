#pragma once
// What moving tokens to their experts costs.

#include <cstdint>
#include <optional>

#include "placement.hpp"

namespace tessera::bench {

/// `dispatch` and `combine` beside a plain copy, in bytes read and written per second by all ranks together.
struct DispatchMeasurement {
  double seconds = 0;
  double bytes_per_second = 0;  ///< Counts each token and each of its rows once on the way out, and once back.
  double copy_bytes_per_second = 0;
};

struct DispatchShape {
  std::int64_t tokens_per_rank = 2048, width = 2048, experts = 64, top_k = 8;
  int rounds = 10;
};

/// Over the mesh's `expert` axis. Only the process with the first rank gets it.
std::optional<DispatchMeasurement> measure_dispatch(const Placement& placement, const DispatchShape& shape);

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

/// On two ranks of one thread each.
OverlapMeasurement measure_overlap(const SimulatedLink& link);

}  // namespace tessera::bench
