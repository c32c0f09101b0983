#include "parameter/gradient_sums.hpp"

#include <algorithm>
#include <utility>

#include "parameter/parameter_state.hpp"
#include "runtime/scoped_value.hpp"

namespace tessera::detail {
namespace {

/// The first rank's float32 shard. A rank's own size would let ranks with uneven shards decide differently.
std::int64_t gradient_bytes(const Form& form) {
  return element_count(shard_of(form.rank->mesh(), 0, form.layout, form.shape).extents) * size_of(DType::float32);
}

}  // namespace

GradientSums& GradientSums::of(Rank& rank) {
  std::shared_ptr<PendingGradients>& own = rank.tape().gradient_sums;
  if (!own) own = std::make_shared<GradientSums>();
  return static_cast<GradientSums&>(*own);
}

void GradientSums::enter_layer_of(const Owner& owner) {
  if (owner->layer != open_layer_) start_open_batch();
  open_layer_ = owner->layer;
}

void GradientSums::add(const Owner& owner, const Value& term, const Layout& layout) {
  const auto has_owner = [&](const std::vector<Term>& sums) {
    return std::ranges::count(sums, owner, &Term::owner) > 0;
  };
  if (std::ranges::any_of(summing_, has_owner)) land_replica_sums(0);  // It was not complete after all.
  if (same_bytes(term.layout(), layout, term.rank().mesh())) return owner->accumulate(moved(term, layout));

  enter_layer_of(owner);
  const std::int64_t bytes = gradient_bytes(term.form());
  if (open_bytes_ + bytes > most_bucket_bytes) start_open_batch();
  open_.terms.push_back({owner, layout});
  open_moves_.push_back({term, layout});
  open_bytes_ += bytes;
  if (!owner->layer || open_bytes_ >= most_bucket_bytes) start_open_batch();
}

void GradientSums::close_use(const Owner& owner) {
  constexpr std::int64_t small_bytes = std::int64_t{256} << 10;  // Smaller ones wait for `finish`, to share one call.
  const std::uint64_t pass = owner->form.rank->tape().backward_passes;
  enter_layer_of(owner);
  if (owner->uses.close(pass) && in_last_pass && gradient_bytes(owner->form) >= small_bytes)
    open_.completed.push_back(owner);
  if (!owner->layer || owner->layer->uses.close(pass)) start_open_batch();
}

void GradientSums::start(std::vector<Move> moves, std::vector<Term>& terms) {
  const ScopedValue lane(terms[0].owner->form.rank->communicator().lane(), Lane::gradients);
  std::vector<Arrival> arrivals = start_moves(std::move(moves));
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i].arrival = std::move(arrivals[i]);
}

void GradientSums::start_open_batch() {
  Batch batch = std::exchange(open_, {});
  open_bytes_ = 0;
  if (!batch.terms.empty()) {
    while (scattering_.size() >= most_in_flight) land_oldest_terms();
    start(std::exchange(open_moves_, {}), batch.terms);
    scattering_.push_back(std::move(batch));
  } else if (scattering_.empty()) {
    start_replica_sums(batch.completed);
  } else {
    std::ranges::move(batch.completed, std::back_inserter(scattering_.back().completed));
  }
}

void GradientSums::land_oldest_terms() {
  Batch batch = std::move(scattering_.front());
  scattering_.pop_front();
  for (Term& term : batch.terms)
    term.owner->accumulate({term.owner->form.in(term.layout), std::exchange(term.arrival, {})()});
  start_replica_sums(batch.completed);
}

void GradientSums::start_replica_sums(const std::vector<Owner>& owners) {
  std::vector<Term> sums;
  std::vector<Move> moves;
  for (const Owner& owner : owners) {
    if (!owner->gradient_is_pending()) continue;
    sums.push_back({owner, owner->master_form().layout});
    moves.push_back({owner->take_gradient(), sums.back().layout});
  }
  if (sums.empty()) return;
  land_replica_sums(most_in_flight - 1);
  start(std::move(moves), sums);
  summing_.push_back(std::move(sums));
}

void GradientSums::land_replica_sums(std::size_t left) {
  for (; summing_.size() > left; summing_.pop_front()) {
    for (Term& sum : summing_.front())
      sum.owner->accumulate({sum.owner->master_form(), std::exchange(sum.arrival, {})()});
  }
}

void GradientSums::start_pass() {
  for (const auto& summed : std::exchange(summed_over_stages_, {})) {
    if (const Owner owner = summed.lock()) owner->reopen_gradient();
  }
}

void GradientSums::finish_pass() {
  start_open_batch();
  open_layer_.reset();
  while (!scattering_.empty()) land_oldest_terms();
  land_replica_sums(0);
}

void GradientSums::abandon() { *this = GradientSums(); }

void GradientSums::finish(const std::vector<Owner>& owners) try {
  constexpr std::int64_t enough_bytes = std::int64_t{32} << 20;  // For a call to be worth its latency.
  std::vector<Owner> together;
  std::int64_t bytes = 0;
  for (const Owner& owner : owners) {
    if (!owner->gradient_is_pending()) continue;
    if (bytes + gradient_bytes(owner->form) > enough_bytes) {
      start_replica_sums(std::exchange(together, {}));
      bytes = 0;
    }
    together.push_back(owner);
    bytes += gradient_bytes(owner->form);
  }
  start_replica_sums(together);
  land_replica_sums(0);
} catch (...) {
  abandon();
  throw;
}

}  // namespace tessera::detail
