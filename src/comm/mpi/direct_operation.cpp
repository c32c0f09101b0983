#include "comm/mpi/direct_operation.hpp"

#include <algorithm>
#include <utility>

#include "comm/row_map.hpp"
#include "comm/shared_memory_collectives.hpp"

namespace tessera::detail::mpi {
namespace {

/// Up to this size, a second round of messages costs an all-reduce more than sending everything to everyone.
constexpr std::int64_t small_bytes = 2048;

std::optional<int> first_unfinished(const std::vector<Mailbox::Receipt>& parcels) {
  const auto found = std::ranges::find_if_not(parcels, &Parcel::done);
  return found == parcels.end() ? std::nullopt : std::optional((*found)->peer);
}

}  // namespace

DirectOperation::DirectOperation(Exchange exchange, std::int64_t number, Mailbox& mailbox, Device& device)
    : own_(std::move(exchange)), mailbox_(mailbox), member_(own_.member), tag_(mailbox.fresh_tag()) {
  arrivals_.push_back({own_, number, tag_});
  const std::string notice = encode(arrivals_[0]);
  for (std::size_t member = 0; member < own_.group.size(); ++member) {
    if (member == member_) continue;
    const int peer = own_.group[member];
    missing_.push_back(peer);
    parcels_.push_back(mailbox_.send_text(peer, notice));
    if (own_.rows) {
      for (const Array& rows : outgoing_rows(own_, static_cast<int>(member), device))
        parcels_.push_back(mailbox_.send(peer, tag_, rows));
    } else if (own_.input) {
      parcels_.push_back(mailbox_.send(peer, tag_, input_for(member)));
    }
  }
}

bool DirectOperation::reduces() const {
  return own_.kind == Collective::all_reduce || own_.kind == Collective::reduce_scatter;
}

/// Whether this is an all-reduce in which each member combines one part, and then sends that to the others.
bool DirectOperation::reduces_in_parts() const {
  return own_.kind == Collective::all_reduce && own_.group.size() > 2 && own_.input.bytes() > small_bytes;
}

Array DirectOperation::input_for(std::size_t member) const {
  if (reduces_in_parts()) return even_part(own_.input, own_.group.size(), member);
  return own_.input_counts.empty() ? own_.input.flat_part(0, own_.input.size())
                                   : part(own_.input, own_.input_counts, member);
}

Array DirectOperation::combined_here() const {
  return reduces_in_parts() ? even_part(own_.output, own_.group.size(), member_)
                            : own_.output.flat_part(0, own_.output.size());
}

std::optional<int> DirectOperation::awaited_rank() const {
  const std::optional<int> rank = first_unfinished(term_parcels_);
  return rank ? rank : first_unfinished(parcels_);
}

std::string DirectOperation::admit(Arrival arrival, Device& device) {
  std::erase(missing_, arrival.side.group[arrival.side.member]);
  arrivals_.push_back(std::move(arrival));
  if (!missing_.empty()) return {};

  std::vector<Arrival> arrivals = std::exchange(arrivals_, {});
  std::ranges::sort(arrivals, {}, [](const Arrival& each) { return each.side.member; });
  std::vector<Exchange> sides;
  sides.reserve(arrivals.size());
  for (Arrival& each : arrivals) sides.push_back(std::move(each.side));
  if (std::string disagreement = find_disagreement(sides); !disagreement.empty()) return disagreement;

  for (std::size_t member = 0; member < arrivals.size(); ++member)
    receive_from(sides[member], arrivals[member].tag, device);
  stage_ = reduces() ? Stage::collecting_terms : Stage::delivering;
  return {};
}

void DirectOperation::receive_from(const Exchange& sender, int tag, Device& device) {
  const auto member = static_cast<std::size_t>(sender.member);
  const int peer = own_.group[member];
  if (own_.rows) {
    if (member == member_) return deliver_rows(own_, own_, device);
    for (const Array& rows : incoming_rows_.expect(sender, own_, device))
      parcels_.push_back(mailbox_.receive(peer, tag, rows));
  } else if (reduces()) {
    const Array own_term = input_for(member_);
    terms_.push_back(member == member_ ? own_term : device.empty(own_term.dtype(), own_term.shape()));
    if (member == member_) return;
    term_parcels_.push_back(mailbox_.receive(peer, tag, terms_.back()));
    // Messages with one tag keep their order, so the combined part cannot be taken for the term.
    if (reduces_in_parts()) {
      parcels_.push_back(mailbox_.receive(peer, tag, even_part(own_.output, own_.group.size(), member)));
    }
  } else if (!own_.output_counts.empty()) {
    const Array place = part(own_.output, own_.output_counts, member);
    if (member == member_) return device.run(kernels::Copy{input_for(member).view(), place.view()});
    parcels_.push_back(mailbox_.receive(peer, tag, place));
  } else if (own_.kind == Collective::receive && member != member_) {
    parcels_.push_back(mailbox_.receive(peer, tag, own_.output));
  }
}

void DirectOperation::combine_terms(Device& device) {
  std::vector<View> views;
  views.reserve(terms_.size());
  for (const Array& term : terms_) views.push_back(term.view());
  const Array result = combined_here();
  combine(own_.reduction, views, result.view(), device);
  terms_.clear();
  term_parcels_.clear();
  if (!reduces_in_parts()) return;
  for (const int peer : own_.group) {
    if (peer != mailbox_.rank()) parcels_.push_back(mailbox_.send(peer, tag_, result));
  }
}

bool DirectOperation::advance(Device& device) {
  const Stage before = stage_;
  if (stage_ == Stage::collecting_terms && !first_unfinished(term_parcels_)) {
    combine_terms(device);
    stage_ = Stage::delivering;
  }
  if (stage_ == Stage::delivering && !first_unfinished(parcels_)) {
    parcels_.clear();
    incoming_rows_.place(own_, device);
    own_.input = own_.output = {};  // A request that is kept must not keep memory.
    own_.rows.reset();
    stage_ = Stage::done;
  }
  return stage_ != before;
}

}  // namespace tessera::detail::mpi
