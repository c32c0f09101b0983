#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/mpi/notice.hpp"

namespace tessera::detail::mpi {

/// One rank's side of an exchange, as messages to and from some other members: its peers.
///
/// It may send at once, but receives only when every peer has arrived and they agree, so a size is never taken on
/// trust. A call's `device` is one that the calling thread may use.
class Operation {
 public:
  virtual ~Operation() = default;

  virtual const Exchange& exchange() const = 0;
  /// The peers' ranks that have not arrived.
  virtual const std::vector<int>& missing() const = 0;
  /// A rank to or from which a message is known to be under way.
  virtual std::optional<int> awaited_rank() const = 0;
  virtual bool done() const = 0;
  /// Whether it gets further only through `advance`.
  virtual bool needs_polling() const { return true; }

  /// Records another member's side, and returns how the members disagree if that has become known.
  virtual std::string admit(Arrival arrival, Device& device) = 0;
  /// Makes what progress it can without blocking, and returns whether there was any.
  virtual bool advance(Device& device) = 0;
  /// Takes the place of `advance` once the run has failed or ended: does only what other members cannot give up on.
  virtual void keep_promise() {}
};

}  // namespace tessera::detail::mpi
