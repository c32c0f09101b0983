#include "comm/mpi/relayed_operation.hpp"

#include <array>
#include <utility>

#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail::mpi {

RelayedOperation::RelayedOperation(Exchange exchange, std::int64_t number, std::span<const int> hosts, Mailbox& mailbox,
                                   Device& device)
    : own_(std::move(exchange)), mailbox_(mailbox), plan_(plan_relay(own_, hosts, device)), tag_(mailbox.fresh_tag()) {
  const std::string notice = encode(Arrival{own_, number, tag_});
  for (const int peer : plan_.peers) mailbox_.send_text(peer, notice);
}

std::optional<int> RelayedOperation::awaited_rank() const {
  for (const Mailbox::Receipt& parcel : {receiving_, sending_}) {
    if (parcel && !parcel->done()) return parcel->peer;
  }
  return std::nullopt;
}

std::string RelayedOperation::admit(Arrival arrival, Device& /*device*/) {
  const int peer = arrival.side.group[arrival.side.member];
  std::array sides{own_, std::move(arrival.side)};
  if (sides[0].member > sides[1].member) std::swap(sides[0], sides[1]);
  std::string disagreement = find_disagreement(sides);
  if (disagreement.empty()) std::erase(plan_.peers, peer);
  peers_tags_[peer] = arrival.tag;
  return disagreement;
}

bool RelayedOperation::advance(Device& device) {
  const std::size_t before = step_;
  for (; step_ < plan_.steps.size(); ++step_) {
    RelayStep& step = plan_.steps[step_];
    if (step.sent && !sending_) sending_ = mailbox_.send(step.to, tag_, step.sent);
    if (!plan_.peers.empty()) return false;
    if (step.received && !receiving_)
      receiving_ = mailbox_.receive(step.from, peers_tags_.at(step.from), step.received);
    if (awaited_rank()) return step_ != before;
    if (step.sum)
      combine(own_.reduction, std::array{step.received.view(), step.addend.view()}, step.sum.view(), device);
    sending_ = receiving_ = nullptr;
    step = {};
  }
  own_.input = own_.output = {};  // A request that is kept must not keep memory.
  return true;
}

}  // namespace tessera::detail::mpi
