#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tessera {

/// When one rank computed, and when it communicated. `Device::record_to` fills it, and `write_trace` draws it.
struct Timeline {
  enum class Track : std::uint8_t {
    kernel,
    transfer,  ///< From a collective's start until its wait returned. Several may be under way.
    wait,      ///< The part of that in which the rank did nothing else.
  };

  struct Span {
    Track track = Track::kernel;
    std::string name;
    double start = 0, end = 0;  ///< In seconds, as `now` counts them.
  };

  std::vector<Span> spans;

  /// Seconds on a steady clock that the processes of one machine share.
  static double now();
};

}  // namespace tessera
