#pragma once
// Ranks that are threads, and believe that they lie on several hosts.

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "support/ranks.hpp"

namespace tessera::test {

/// The bytes that a rank's all-to-alls have sent to other hosts, by element type.
using FarBytes = std::map<DType, std::int64_t>;

class AcrossHosts final : public detail::Transport {
 public:
  AcrossHosts(Rank& rank, std::vector<int> hosts, FarBytes& far)
      : inner_(rank.communicator().transport()), hosts_(std::move(hosts)), far_(far) {}

  std::unique_ptr<detail::Request> start(detail::Exchange exchange, Device& device) override {
    for (std::size_t member = 0; exchange.kind == Collective::all_to_all && member < exchange.group.size(); ++member) {
      if (hosts_[exchange.group[member]] != hosts_[exchange.group[exchange.member]])
        far_[exchange.input.dtype()] += exchange.input_counts[member] * size_of(exchange.input.dtype());
    }
    return inner_.start(std::move(exchange), device);
  }
  bool maps_rows() const override { return inner_.maps_rows(); }
  std::span<const int> hosts() const override { return hosts_; }
  bool needs_equal_parts() const override { return true; }

 private:
  detail::Transport& inner_;
  std::vector<int> hosts_;
  FarBytes& far_;
};

/// `on_each_rank`, where `hosts` has each rank's host, and `program` also gets the rank's `FarBytes` so far.
template <class Program>
auto on_hosts(const Mesh& mesh, const std::vector<int>& hosts, const Program& program) {
  return on_each_rank(mesh, [&](Rank& thread) {
    FarBytes far;
    Rank rank(mesh, thread.index(), make_cpu_device(1), std::make_unique<AcrossHosts>(thread, hosts, far));
    return program(rank, far);
  });
}

}  // namespace tessera::test
