#pragma once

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
  /// The result, once it is here. Throws `CommunicationError` if the ranks disagree, one failed, or time ran out.
  /// On a GPU the stream waits and the host goes on, so the next read throws.
  Array wait();

 private:
  friend class Communicator;
  Transfer(Array result, std::shared_ptr<detail::Request> request);

  Array result_;
  std::shared_ptr<detail::Request> request_;
  std::function<Array(const Array&)> finish_;  // If set, makes the result from what arrived.
};

/// One rank's total for one kind of collective over one set of axes.
struct Traffic {
  Collective kind = Collective::all_reduce;  ///< Sends and receives count apart.
  Axes axes{};                               ///< Only those larger than 1, major first.
  DType dtype = DType::float32;              ///< Of the elements. Each type has its own total.
  std::int64_t calls = 0;                    ///< How often it was started.
  std::int64_t bytes = 0;  ///< Sent by this rank. An all-reduce counts as a reduce-scatter and an all-gather.
};

/// A network to imitate: each transfer takes at least the latency, plus its bytes over the bandwidth.
struct SimulatedLink {
  double latency_seconds = 0;        ///< Added to every transfer.
  double bytes_per_second = 0;       ///< 0 means no limit. A rank's transfers take turns on it.
  std::optional<Collective> only{};  ///< If set, other kinds are not delayed.
};

/// Collectives on local arrays, among the ranks that differ from this one only along some axes.
///
/// The members of a group are ordered with its first axis major, and must make the same calls in the same order. In a
/// group of one, a call returns its input and counts for nothing. Where `counts` are optional, none means equal parts.
/// On GPUs, two ranks must also start the calls of different groups in the same order.
class Communicator {
 public:
  using Counts = std::vector<std::int64_t>;  ///< Numbers of elements, one for each member of a group.

  /// A `Rank` makes its own. The mesh and the device must outlive it.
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
  /// Makes later transfers last as they would on `link`, to see how much of that a schedule hides.
  void simulate(const SimulatedLink& link) { link_ = link; }
  /// Starts counting `traffic` and `bytes_sent` from nothing again.
  void reset_traffic() { traffic_.clear(); }

  /// For the library's own layers: an all-to-all of the rows of a matrix that `map` picks, into the order that it
  /// gives. The counts are of rows. Between threads, each row is copied once.
  Transfer all_to_all_rows(const Array& input, const Axes& axes, const Counts& send_rows, const Counts& receive_rows,
                           const detail::RowMap& map);
  /// For the library's own layers.
  detail::Transport& transport() { return *transport_; }

 private:
  detail::Exchange prepare(Collective kind, const Axes& axes, const Array& input) const;
  detail::Exchange prepare_message(Collective kind, const Axes& axes, int peer) const;
  Transfer start(detail::Exchange exchange, std::int64_t bytes);

  const Mesh& mesh_;
  int rank_;
  Device& device_;
  std::unique_ptr<detail::Transport> transport_;
  std::vector<Traffic> traffic_;
  SimulatedLink link_;
  double link_busy_until_ = 0;
};

}  // namespace tessera
