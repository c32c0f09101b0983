#pragma once
// The time and the memory that a rank's transfers take, by the method that its transport really uses.

#include <array>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "comm/methods.hpp"
#include "tessera/plan/hardware.hpp"

namespace tessera::detail {

/// What one transfer takes if it has the links to itself.
struct TransferCost {
  double latency = 0;
  double in_node = 0, on_network = 0;          ///< Seconds of sending. The two kinds of link work at the same time.
  std::int64_t near_peers = 0, far_peers = 0;  ///< The other members in this rank's node, and beyond.
};

TransferCost cost_of(const Exchange& exchange, Method method, const Hardware& hardware);

/// One rank's links. Each lane's transfers run in order, and those of different lanes share a link while both use it.
class Network {
 public:
  /// `hardware` must outlive it.
  Network(const Hardware& hardware, int ranks);

  /// As `Transport::hosts`.
  const std::vector<int>& hosts() const { return hosts_; }
  Method method_of(const Exchange& exchange) const;
  /// Starts an exchange at the time `now`. Its end may yet be put off by later ones.
  std::shared_ptr<const double> start(const Exchange& exchange, double now);
  /// When all that has been started will have ended.
  double idle_from() const;
  void restart() { lanes_ = {}; }
  /// What NCCL takes for the communicators that have been used.
  std::int64_t reserved_bytes() const;

 private:
  struct Sending {
    std::shared_ptr<double> end;
    double seconds;
    bool on_network;
  };
  struct NcclCommunicator {
    Axes axes;
    Lane lane;
    std::int64_t pairwise_bytes = 0;
  };

  void note_communicator(const Exchange& exchange, Method method, const TransferCost& cost);

  const Hardware& hardware_;
  int ranks_;
  std::vector<int> hosts_;
  std::array<std::deque<Sending>, lane_count> lanes_;
  std::vector<NcclCommunicator> communicators_;
};

}  // namespace tessera::detail
