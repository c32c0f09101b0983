#pragma once
// The messages of an all-to-all of rows. There is one for each run of the map, so that MPI reads and writes the rows
// where they lie. Only rows that are scattered, or must be weighted, pass through a buffer.

#include <vector>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::mpi {

/// The messages that `own` sends to another member, in order.
std::vector<Array> outgoing_rows(const Exchange& own, int member, Device& device);

/// The rows that one rank receives in one exchange.
class IncomingRows {
 public:
  /// Where each message from `sender` goes, in order.
  std::vector<Array> expect(const Exchange& sender, const Exchange& own, Device& device);
  /// Puts the buffered rows in their places. Every message must have arrived.
  void place(const Exchange& own, Device& device);

 private:
  struct Buffered {
    Array rows, places;
  };
  std::vector<Buffered> buffered_;
};

}  // namespace tessera::detail::mpi
