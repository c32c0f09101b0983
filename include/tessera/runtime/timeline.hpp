#pragma once
// Profiling: a trace of one rank's kernels, transfers and waits.

#include <cstdint>
#include <string>
#include <vector>

namespace tessera {

/// When one rank computed, and when it communicated. `Device::record_to` fills it, and `write_trace` draws it.
struct Timeline {
  /// What a rank was doing.
  enum class Track : std::uint8_t {
    kernel,    ///< Computing.
    transfer,  ///< From a collective's start until its wait returned. Several may be under way.
    wait,      ///< The exposed part of a transfer, in which the rank did nothing else.
    schedule,  ///< A forward or backward pass of a pipeline's chunk.
  };

  /// One stretch of time.
  struct Span {
    Track track = Track::kernel;  ///< The row that it is drawn in.
    std::string name;             ///< The kernel's or the collective's name.
    ///@{
    /// In seconds, as `now` counts them.
    double start = 0, end = 0;
    ///@}
  };

  std::vector<Span> spans;  ///< Grows for as long as a device records.

  /// Seconds on a steady clock that the processes of one machine share.
  static double now();
};

}  // namespace tessera
