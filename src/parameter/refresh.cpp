// After an update, makes the working copies that need other ranks for all parameters at once. Their scales then share
// a call, and ZeRO-1's gathers run a layer at a time beside the forward pass.

#include <utility>

#include "parameter/parameter_state.hpp"
#include "quant/quantization_state.hpp"
#include "runtime/scoped_value.hpp"
#include "tensor/buckets.hpp"
#include "tensor/local.hpp"

namespace tessera::detail {
namespace {

/// Moves the scales of each of `codes` to where they lie for codes in that layout.
void move_scales(std::vector<Codes>& codes, const std::vector<Layout>& layouts) {
  std::vector<Move> moves;
  std::vector<std::pair<Value*, Form>> places;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const Form form = scales_form(codes[i].values.form().in(layouts[i]), codes[i].tiling);
    places.emplace_back(&codes[i].scales, form);
    if (codes[i].zero_points) places.emplace_back(&*codes[i].zero_points, form);
  }
  moves.reserve(places.size());
  for (const auto& [scales, form] : places) moves.push_back({*scales, form.layout});
  const std::vector<Arrival> arrivals = start_moves(std::move(moves));
  for (std::size_t i = 0; i < places.size(); ++i) *places[i].first = Value(places[i].second, arrivals[i]());
}

}  // namespace

bool ParameterState::is_due_together(const Derived& entry) const {
  if (entry.made || !entry.was_read || entry.transposed || !master_) return false;
  if (!entry.encoding) return master_form_.layout != form.layout;
  return !entry.encoding->marks_range && form.rank->mesh().size_of(master_form_.layout.splitting()) > 1;
}

void ParameterState::refresh_together(Rank& rank) {
  std::vector<std::pair<std::shared_ptr<ParameterState>, Derived*>> due;
  std::vector<Value> masters;
  std::vector<EncodingRequest> requests;
  std::vector<Layout> layouts;
  for (const auto& listed : std::exchange(rank.tape().outdated, {})) {
    const std::shared_ptr<ParameterState> state = listed.lock();
    if (!state) continue;
    state->is_listed_ = false;
    for (Derived& entry : state->derived_) {
      if (!state->is_due_together(entry)) continue;
      due.emplace_back(state, &entry);
      if (!entry.encoding) continue;
      masters.push_back(state->master());
      requests.push_back({with_range(*entry.encoding, entry.delayed.get(), Part::weights),
                          {.movable = true, .counts = range_error_counts(rank, Part::weights)}});
      layouts.push_back(state->form.layout);
    }
  }
  const std::vector<Encoded> encoded = encode_each(masters, requests);
  std::vector<Codes> codes;
  codes.reserve(encoded.size());
  for (const Encoded& each : encoded) codes.push_back(each.codes.value());
  move_scales(codes, layouts);

  // The scales also go to where products have wanted them.
  std::vector<Codes> placed;
  layouts.clear();
  for (std::size_t next = 0; const auto& [state, entry] : due) {
    if (!entry->encoding) continue;
    placed.insert(placed.end(), entry->placed_in.size(), codes[next++]);
    layouts.insert(layouts.end(), entry->placed_in.begin(), entry->placed_in.end());
  }
  move_scales(placed, layouts);

  std::size_t next_codes = 0, next_placed = 0;
  std::vector<Move> moves;
  std::vector<Derived::Made> made;
  for (std::size_t i = 0; i < due.size(); ++i) {
    const auto& [state, entry] = due[i];
    const Value own = entry->encoding ? codes[next_codes].values : converted(state->master(), entry->dtype);
    moves.push_back({own, state->form.layout});
    made.push_back({Value::lazy(state->form, entry->dtype, [] { return Array(); })});
    if (entry->encoding) {
      made.back().codes = std::move(codes[next_codes]);
      made.back().codes->values = made.back().values;
      made.back().encoding = requests[next_codes].encoding;
      made.back().largest = encoded[next_codes++].largest;
      for (const Layout& layout : entry->placed_in)
        made.back().placed.emplace_back(layout, state->scales_in(placed[next_placed++], layout));
    }
    if (i + 1 < due.size() && state->layer && due[i + 1].first->layer == state->layer) continue;

    // In the weights' own lane, the first layer's gather over `fsdp` would wait for all of these.
    const ScopedValue lane(rank.communicator().lane(), Lane::gradients);
    std::vector<Arrival> arrivals = start_moves(std::exchange(moves, {}));
    for (std::size_t j = 0; j < made.size(); ++j) {
      made[j].arriving = std::move(arrivals[j]);
      due[i + 1 - made.size() + j].second->made = std::move(made[j]);
    }
    made.clear();
  }
}

}  // namespace tessera::detail
