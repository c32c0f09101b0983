#include "comm/mpi/collective_operation.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail::mpi {

CollectiveOperation::CollectiveOperation(Exchange exchange, std::int64_t number, Group& group, Mailbox& mailbox,
                                         Device& device)
    : own_(std::move(exchange)), group_(group), mailbox_(mailbox), tag_(mailbox.fresh_tag()) {
  // A binomial tree, most of whose edges stay within a host.
  const std::vector<int>& ranks = group.ranks();
  const auto place = static_cast<std::size_t>(std::ranges::find(ranks, mailbox.rank()) - ranks.begin());
  for (std::size_t reach = 1; (place & reach) == 0 && place + reach < ranks.size(); reach *= 2)
    children_.push_back(ranks[place + reach]);
  missing_ = children_;
  if (place > 0) missing_.push_back(parent_.emplace(ranks[place & (place - 1)]));

  words_ = device.empty(DType::int32, {2 + std::ssize(children_)});
  std::memset(words_.view().data(), 0, words_.bytes());
  const std::string notice = encode(Arrival{own_, number, tag_});
  for (const int peer : missing_) mailbox_.send_text(peer, notice);
}

std::optional<int> CollectiveOperation::awaited_rank() const {
  const auto found = std::ranges::find_if_not(awaited_, &Parcel::done);
  return found == awaited_.end() ? std::nullopt : std::optional((*found)->peer);
}

std::string CollectiveOperation::admit(Arrival arrival, Device& /*device*/) {
  const int peer = arrival.side.group[arrival.side.member];
  std::array sides{own_, std::move(arrival.side)};
  if (peer < mailbox_.rank()) std::swap(sides[0], sides[1]);
  std::string disagreement = find_disagreement(sides);
  if (disagreement.empty()) std::erase(missing_, peer);
  peers_tags_[peer] = arrival.tag;
  return disagreement;
}

void CollectiveOperation::report_ready() {
  stage_ = Stage::awaiting_turn;
  if (parent_) {
    mailbox_.send(*parent_, tag_, words_.flat_part(1, 1));
    awaited_ = {mailbox_.receive(*parent_, peers_tags_.at(*parent_), words_.flat_part(0, 1))};
  } else if (!is_empty()) {
    const std::uint32_t turn = group_.new_turn();
    std::memcpy(words_.view().data(), &turn, sizeof turn);
  }
}

void CollectiveOperation::start_call() {
  stage_ = Stage::calling;
  for (const int child : children_) mailbox_.send(child, tag_, words_.flat_part(0, 1));
  if (is_empty()) return;
  call_ = std::make_shared<Call>();
  call_->exchange = own_;
  group_.hand_over(static_cast<std::uint32_t>(words_.data<std::int32_t>()[0]), call_);
}

void CollectiveOperation::keep_promise() {
  if (stage_ == Stage::awaiting_turn && !awaited_rank()) start_call();
}

bool CollectiveOperation::advance(Device& /*device*/) {
  const Stage before = stage_;
  if (stage_ == Stage::meeting && missing_.empty()) {
    for (const int child : children_)
      awaited_.push_back(mailbox_.receive(child, peers_tags_.at(child), words_.flat_part(2 + std::ssize(awaited_), 1)));
    stage_ = Stage::awaiting_children;
  }
  if (stage_ == Stage::awaiting_children && !awaited_rank()) report_ready();
  keep_promise();
  if (stage_ == Stage::calling && (!call_ || call_->has_ended)) {
    if (call_ && call_->failure) std::rethrow_exception(call_->failure);
    own_.input = own_.output = {};  // A request that is kept must not keep memory.
    stage_ = Stage::done;
  }
  return stage_ != before;
}

}  // namespace tessera::detail::mpi
