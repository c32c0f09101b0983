#pragma once
// Collectives (all-reduce, all-gather, reduce-scatter, all-to-all) and point-to-point messages, all asynchronous.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/runtime/device.hpp"
#include "tessera/runtime/mesh.hpp"
#include "tessera/runtime/transport.hpp"

namespace tessera {

/// Communication that has started. Its input must not be written to until `wait` returns.
class [[nodiscard]] Transfer {
 public:
  /// Waits for the result. Throws `CommunicationError` if the ranks disagree, one failed, or the wait timed out. On a
  /// GPU only the stream waits, not the host, so the next read throws instead.
  Array wait();

 private:
  friend class Communicator;
  Transfer(Array result, std::shared_ptr<detail::Request> request);
  Transfer then(std::function<Array(const Array&)> step) &&;

  Array result_;
  std::shared_ptr<detail::Request> request_;
  std::function<Array(const Array&)> finish_;  // If set, makes the result from what arrived.
};

/// One rank's total for one kind of collective over one set of axes.
struct Traffic {
  Collective kind = Collective::all_reduce;  ///< Sends and receives are counted separately.
  Axes axes{};                               ///< Only the axes larger than 1, major first.
  DType dtype = DType::float32;              ///< Each element type has its own total.
  std::int64_t calls = 0;                    ///< How many such collectives were started.
  std::int64_t bytes = 0;  ///< Sent by this rank. An all-reduce counts as a reduce-scatter and an all-gather.
};

/// A network to imitate: each transfer takes at least the latency, plus its bytes over the bandwidth.
struct SimulatedLink {
  double latency_seconds = 0;        ///< Added to every transfer.
  double bytes_per_second = 0;       ///< 0 means no limit. A rank's transfers share the link in turn.
  std::optional<Collective> only{};  ///< If set, other kinds are not delayed.
};

/// Collectives on local arrays, among the ranks that differ from this one only along some axes.
///
/// The members of a group are ordered with its first axis major, and must make the same calls in the same order. In a
/// group of one, a call returns its input and is not counted as traffic. Empty `counts` mean equal parts.
/// On GPUs, two ranks must also start the calls of different groups in the same order.
class Communicator {
 public:
  using Counts = std::vector<std::int64_t>;  ///< Numbers of elements, one for each member of a group.

  /// Each `Rank` makes its own communicator. The mesh and the device must outlive it.
  Communicator(const Mesh& mesh, int rank, Device& device, std::unique_ptr<detail::Transport> transport);

  /// The members' arrays combined element by element. Every member gets the same bits.
  Transfer all_reduce(const Array& input, const Axes& axes, Reduction reduction = Reduction::sum);
  /// The members' elements one after another; member i gives `counts[i]`.
  Transfer all_gather(const Array& input, const Axes& axes, Counts counts = {});
  /// This member's part of the sum of the members' arrays; member i gets `counts[i]` elements.
  Transfer reduce_scatter(const Array& input, const Axes& axes, Counts counts = {});
  /// Sends the next `send_counts[i]` elements to member i, and joins the `receive_counts[i]` that come from each.
  Transfer all_to_all(const Array& input, const Axes& axes, Counts send_counts = {}, Counts receive_counts = {});
  /// Sends to another member. Messages between two ranks arrive in order.
  Transfer send(const Array& input, const Axes& axes, int to_member);
  /// Receives what another member sends.
  Transfer receive(DType dtype, const Dims& shape, const Axes& axes, int from_member);

  /// What this rank has started so far, in order of first use.
  const std::vector<Traffic>& traffic() const { return traffic_; }
  /// The bytes of all traffic that involves `axis`.
  std::int64_t bytes_sent(const Name& axis) const;
  /// Delays later transfers as `link` would, to measure how much communication a schedule overlaps with compute.
  void simulate(const SimulatedLink& link) { link_ = link; }
  /// Resets `traffic` and `bytes_sent` to zero.
  void reset_traffic() { traffic_.clear(); }

  /// Internal: an all-to-all of the matrix rows that `map` picks, placed in the order that `map` gives. The counts are
  /// in rows. Threads and MPI deliver each row straight to its place.
  Transfer all_to_all_rows(const Array& input, const Axes& axes, const Counts& send_rows, const Counts& receive_rows,
                           const detail::RowMap& map);
  /// Internal: the back end that moves the bytes, such as threads, MPI or NCCL.
  detail::Transport& transport() { return *transport_; }
  /// Internal: the lane of the transfers that start from now on.
  detail::Lane& lane() { return lane_; }

 private:
  detail::Exchange prepare(Collective kind, const Axes& axes, const Array& input) const;
  detail::Exchange prepare_message(Collective kind, const Axes& axes, int peer) const;
  Transfer start(detail::Exchange exchange, std::int64_t bytes);

  const Mesh& mesh_;
  int rank_;
  Device& device_;
  std::unique_ptr<detail::Transport> transport_;
  detail::Lane lane_ = detail::Lane::activations;
  std::vector<Traffic> traffic_;
  SimulatedLink link_;
  double link_busy_until_ = 0;
};

}  // namespace tessera
