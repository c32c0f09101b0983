#pragma once
// The control messages between MPI processes.

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// The sender has started an exchange.
struct Arrival {
  Exchange side;            ///< Once decoded, its arrays have no memory, and its `RowMap` has only the runs.
  std::int64_t number = 0;  ///< The exchange's sequence number on its channel.
  int tag = 0;              ///< The MPI tag of the data that the sender sends for it.
};

/// The run has failed.
struct Alarm {
  enum class Cause : std::uint8_t { bad_input, timeout, silence, other };

  Cause cause = Cause::other;
  std::string reason;
};

/// The sender's program has ended, so it starts nothing more.
struct Farewell {};

/// The sender is alive.
struct Pulse {};

using Notice = std::variant<Arrival, Alarm, Farewell, Pulse>;

/// Serializes a notice for another process of the same build.
std::string encode(const Notice& notice);
Notice decode(std::string_view bytes);

}  // namespace tessera::detail::mpi
