#include "parameter/fsdp_prefetcher.hpp"

#include <algorithm>
#include <utility>

#include "parameter/parameter_state.hpp"
#include "runtime/scoped_value.hpp"
#include "tensor/buckets.hpp"

namespace tessera::detail {

Prefetcher& Prefetcher::of(Rank& rank) {
  std::shared_ptr<Prefetcher>& own = rank.tape().prefetcher;
  if (!own) own = std::make_shared<Prefetcher>();
  return *own;
}

Prefetcher::Need* Prefetcher::Visit::find(const std::shared_ptr<const Gather>& gather) {
  const auto found = std::ranges::find(needs, gather, [](const Need& need) { return need.gather.lock(); });
  return found == needs.end() ? nullptr : &*found;
}

Prefetcher::Visit Prefetcher::Visit::mirrored_in(const std::shared_ptr<Layer>& other) const {
  Visit mirror{other};
  for (const Need& need : needs) {
    const auto gather = need.gather.lock();
    const auto place = gather ? other->parameters.find(gather->owner->path_in_layer) : other->parameters.end();
    const auto twin = place != other->parameters.end() ? place->second.lock() : nullptr;
    if (const auto like = twin ? twin->gather_like(*gather) : nullptr) mirror.needs.push_back({like, need.fetches});
  }
  return mirror;
}

void Prefetcher::start(Visit visit) {
  std::erase_if(visit.needs, [](const Need& need) { return need.gather.expired(); });
  std::vector<Move> moves;
  for (const Need& need : visit.needs) {
    const auto gather = need.gather.lock();
    moves.push_back({gather->owner->values_for_product(gather->derived), gather->to});
  }
  if (!moves.empty()) {
    const ScopedValue lane(moves[0].x.rank().communicator().lane(), Lane::weights);
    std::vector<Arrival> arrivals = start_moves(std::move(moves));
    for (std::size_t i = 0; i < arrivals.size(); ++i) visit.needs[i].arrival = std::move(arrivals[i]);
  }
  started_.push_back(std::move(visit));
}

void Prefetcher::enter(const std::shared_ptr<const Gather>& gather) {
  const std::shared_ptr<Layer>& layer = gather->owner->layer;
  const std::size_t place = visits_.size();
  follows_last_pass_ =
      follows_last_pass_ && place < of_last_pass_.size() && of_last_pass_[place].find(gather) != nullptr;

  Visit expected = follows_last_pass_ ? of_last_pass_[place] : Visit();
  std::shared_ptr<Layer> beyond;
  if (!follows_last_pass_ && layer && place > 0 && visits_.back().layer) {
    const Visit& before = visits_.back();
    const bool forward = before.layer == layer->previous.lock();
    if (forward || before.layer == layer->next.lock()) expected = before.mirrored_in(layer);
    if (expected.find(gather) == nullptr) expected = {};
    if (expected.layer) beyond = (forward ? layer->next : layer->previous).lock();
  }
  visits_.push_back({layer});

  if (!started_.empty()) started_.pop_front();
  if (started_.empty() || started_.front().find(gather) == nullptr) {
    started_.clear();
    start(expected);
  }
  if (beyond && started_.size() == 1) start(expected.mirrored_in(beyond));
  // Single weights give too little work to hide the next gather behind.
  for (std::size_t next = place + started_.size(); follows_last_pass_ && next < of_last_pass_.size(); ++next) {
    if (started_.size() > (layer || started_.back().layer ? 1U : 2U)) break;
    start(of_last_pass_[next]);
  }
}

Array Prefetcher::fetch(const std::shared_ptr<const Gather>& gather, std::uint64_t pass) {
  ParameterState& owner = *gather->owner;
  const int routine = owner.form.rank->tape().pipeline_routine;
  if (pass != pass_ || routine != routine_ || visits_.size() == most_visits) {
    follows_last_pass_ = visits_.size() < most_visits;
    by_routine_[std::exchange(routine_, routine)] = std::exchange(visits_, {});
    of_last_pass_ = std::move(by_routine_[routine]);
    pass_ = pass;
    started_.clear();
  }
  if (Need* again = visits_.empty() ? nullptr : visits_.back().find(gather)) {
    ++again->fetches;
  } else {
    const std::int64_t bytes = owner.gathered_bytes(*gather);
    const bool continues = !visits_.empty() && owner.layer && visits_.back().layer == owner.layer &&
                           visits_.back().bytes + bytes <= most_bucket_bytes;
    if (!continues) enter(gather);
    visits_.back().needs.push_back({gather});
    visits_.back().bytes += bytes;
  }

  Need* started = started_.empty() ? nullptr : started_.front().find(gather);
  if (started != nullptr && started->arrival)
    return --started->fetches > 0 ? started->arrival() : std::exchange(started->arrival, nullptr)();
  const Value source = owner.values_for_product(gather->derived);
  const ScopedValue lane(source.rank().communicator().lane(), Lane::weights);
  return start_move(source, gather->to)();
}

}  // namespace tessera::detail
