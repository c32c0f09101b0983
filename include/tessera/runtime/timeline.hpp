#pragma once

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
    wait,      ///< The part of that in which the rank did nothing else.
  };

  /// One stretch of time.
  struct Span {
    Track track = Track::kernel;  ///< The row that it is drawn in.
    std::string name;             ///< Of the kernel or the collective.
    ///@{
    /// In seconds, as `now` counts them.
    double start = 0, end = 0;
    ///@}
  };

  std::vector<Span> spans;  ///< They pile up for as long as a device records.

  /// Seconds on a steady clock that the processes of one machine share.
  static double now();
};

}  // namespace tessera
