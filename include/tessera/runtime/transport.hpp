#pragma once
// What moves bytes between ranks. `Communicator` checks and counts each request before it gets here.

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/layout/name.hpp"
#include "tessera/runtime/device.hpp"

namespace tessera {

/// The kinds of communication.
enum class Collective : std::uint8_t {
  all_reduce,      ///< Every member gets the sum, or the maximum, of all arrays.
  all_gather,      ///< Every member gets all arrays, joined.
  reduce_scatter,  ///< Each member gets its part of the sum.
  all_to_all,      ///< Each member gets a part from each.
  send,            ///< To one other member.
  receive,         ///< From one other member.
};

/// Such as "all-reduce".
std::string_view to_string(Collective collective);

/// How long a rank waits for the others before it gives up.
using Deadline = std::chrono::duration<double>;

namespace detail {

/// One rank's side of a collective, or of a message.
struct Exchange {
  Collective kind = Collective::all_reduce;
  Reduction reduction = Reduction::sum;
  Axes axes{};
  std::vector<int> group{};  ///< The ranks that take part; for a message, the sender and then the receiver.
  int member = 0;            ///< This rank's place in `group`.
  Array input{}, output{};
  /// Elements per member. `input` is cut for a reduce-scatter and an all-to-all, and `output` for an all-gather and an
  /// all-to-all; otherwise the list is empty.
  std::vector<std::int64_t> input_counts{}, output_counts{};

  /// Such as "all-reduce (sum) of 12 float32 over data".
  std::string describe() const;
};

/// An exchange that has started. It may be dropped without waiting.
class Request {
 public:
  virtual ~Request() = default;
  /// Returns once the output is ready and the input is no longer read, for all that the device is asked afterwards.
  virtual void wait() = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;
  /// Waits for no other rank, unless it has to connect first. A group's members start their exchanges in one order.
  virtual std::unique_ptr<Request> start(Exchange exchange, Device& device) = 0;
  /// Throws `CommunicationError` if the run is known to have failed. It does not wait.
  virtual void check() {}
  /// Tells the other ranks that this one has failed.
  virtual void abort(const std::exception_ptr& /*failure*/) {}
};

}  // namespace detail
}  // namespace tessera
