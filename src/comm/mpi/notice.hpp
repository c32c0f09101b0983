#pragma once
// What processes tell each other, besides elements.

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// The sender has started an exchange.
struct Arrival {
  Exchange side;            ///< Once decoded, its arrays have no memory, and its map of rows only the runs.
  std::int64_t number = 0;  ///< Among the exchanges of its channel.
  int tag = 0;              ///< Of the elements that the sender sends for it.
};

/// The run has failed.
struct Alarm {
  enum class Cause : std::uint8_t { bad_input, timeout, other };

  Cause cause = Cause::other;
  std::string reason;
};

/// The sender's program has ended, so it starts nothing more.
struct Farewell {};

using Notice = std::variant<Arrival, Alarm, Farewell>;

/// Bytes for another process of the same program.
std::string encode(const Notice& notice);
Notice decode(std::string_view bytes);

}  // namespace tessera::detail::mpi
