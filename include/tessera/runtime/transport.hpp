#pragma once
// The interface of a communication back end (threads, MPI, NCCL). `Communicator` checks and counts each request first.

#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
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

/// The collective's name, such as "all-reduce".
std::string_view to_string(Collective collective);

/// A timeout: how long a rank waits for the others before it gives up.
using Deadline = std::chrono::duration<double>;

namespace detail {

/// Which rows of a matrix an all-to-all sends, and where it puts those that arrive. Any of the arrays may be absent.
struct RowMap {
  Array index{};             ///< int32. Sent row i is row `index[i] / divisor` of the input, or else row i.
  std::int64_t divisor = 1;  ///< Above 1 only with an index.
  Array weights{};           ///< float32, only with an index. Sent row i is multiplied by `weights[index[i]]`.
  Array places{};            ///< int32, a permutation. Arrival j becomes row `places[j]` of the output, or else row j.
  /// The lengths of runs of sent rows that stay contiguous on arrival, with equally many runs for each member. MPI
  /// sends each run as one message. If empty, a member's rows are one run.
  std::vector<std::int64_t> runs{};
};

/// What a transfer carries. On a GPU each lane has a stream of its own, so that none queues behind another's work.
enum class Lane : std::uint8_t { activations, weights, gradients, stages };
inline constexpr std::size_t lane_count = 4;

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
  /// Only in an all-to-all of matrices, on a transport that `maps_rows`. The counts then cut what is sent and what
  /// arrives, rather than `input` and `output`.
  std::optional<RowMap> rows{};
  Lane lane = Lane::activations;
  bool crosses_hosts = false;

  /// Such as "all-reduce (sum) of 12 float32 over data".
  std::string describe() const;
};

/// An exchange that has started. It may be dropped without waiting.
class Request {
 public:
  virtual ~Request() = default;
  /// Waits until, for all later work on the device, the output is ready and the input is no longer read.
  virtual void wait() = 0;
};

class Transport {
 public:
  virtual ~Transport() = default;
  /// Does not block on other ranks, except to connect. A group's members must start their exchanges in the same order.
  virtual std::unique_ptr<Request> start(Exchange exchange, Device& device) = 0;
  /// Whether the transport applies `Exchange::rows` itself. If not, rows are packed before and placed after.
  virtual bool maps_rows() const { return false; }
  /// The number of each rank's host. It is empty if there is only one.
  virtual std::span<const int> hosts() const { return {}; }
  /// Whether the parts of gathers and reduce-scatters must be padded to one size.
  virtual bool needs_equal_parts() const { return false; }
  /// Throws `CommunicationError` if the run is known to have failed. It does not wait.
  virtual void check() {}
  /// Tells the other ranks that this one has failed.
  virtual void abort(const std::exception_ptr& /*failure*/) {}
};

}  // namespace detail
}  // namespace tessera
