#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "comm/mpi/mailbox.hpp"
#include "comm/mpi/operation.hpp"
#include "comm/mpi/relay_steps.hpp"

namespace tessera::detail::mpi {

/// An operation that follows a `RelayPlan`, so that it has a few peers however large its group is.
class RelayedOperation final : public Operation {
 public:
  /// Tells its peers. `number` counts the exchanges on its channel.
  RelayedOperation(Exchange exchange, std::int64_t number, std::span<const int> hosts, Mailbox& mailbox,
                   Device& device);

  const Exchange& exchange() const override { return own_; }
  const std::vector<int>& missing() const override { return plan_.peers; }
  std::optional<int> awaited_rank() const override;
  bool done() const override { return !own_.output; }
  std::string admit(Arrival arrival, Device& device) override;
  bool advance(Device& device) override;

 private:
  Exchange own_;
  Mailbox& mailbox_;
  RelayPlan plan_;  // A peer leaves it on arrival.
  int tag_;
  std::map<int, int> peers_tags_;
  std::size_t step_ = 0;
  Mailbox::Receipt sending_, receiving_;  // Of that step, once they are posted.
};

}  // namespace tessera::detail::mpi
