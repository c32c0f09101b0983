#include "quant/quantization_state.hpp"

#include <algorithm>

#include "runtime/hash.hpp"
#include "tensor/movement.hpp"
#include "tessera/quant/metrics.hpp"

namespace tessera {
namespace detail {

QuantizationState& QuantizationState::of(Rank& rank) {
  std::shared_ptr<QuantizationState>& own = rank.tape().quantization;
  if (!own) own = std::make_shared<QuantizationState>();
  return *own;
}

std::vector<std::shared_ptr<const Encoded>> encode_once(const Value& x, const Layout& layout,
                                                        std::span<const Encoding> encodings, Part part) {
  QuantizationState& state = QuantizationState::of(x.rank());
  const auto is_x = [source = x.identity().lock()](const auto& other) { return other.lock() == source; };
  if (part == Part::activations && !is_x(state.latest_source)) {
    state.latest.clear();
    state.latest_source = x.identity();
  }
  std::erase_if(state.known, [](const auto& entry) { return entry.source.expired() || entry.encoded.expired(); });
  const auto known = [&](const Encoding& encoding) -> std::shared_ptr<const Encoded> {
    for (const QuantizationState::Known& entry : state.known) {
      if (is_x(entry.source) && entry.layout == layout && entry.encoding == encoding) return entry.encoded.lock();
    }
    return nullptr;
  };

  std::vector<std::shared_ptr<const Encoded>> results;
  std::vector<EncodingRequest> missing;
  for (const Encoding& encoding : encodings) {
    if (results.emplace_back(known(encoding))) continue;
    missing.push_back({encoding, {.counts = x.rank().tape().recording ? range_error_counts(x.rank(), part) : Array()}});
  }
  if (missing.empty()) return results;
  std::vector<Encoded> made = encode(moved(x, layout), missing);
  for (std::size_t i = 0, next = 0; i < results.size(); ++i) {
    if (results[i]) continue;
    results[i] = std::make_shared<const Encoded>(std::move(made[next++]));
    state.known.push_back({x.identity(), layout, encodings[i], results[i]});
    if (part == Part::activations) state.latest.push_back(results[i]);
  }
  return results;
}

Encoding with_range(Encoding encoding, const AmaxHistory* history, Part part) {
  Calibration& calibration = encoding.quantizer.calibration;
  if (calibration.method == Calibration::Method::delayed) {
    calibration.high = calibration.factor * history->range(part, encoding.quantizer.type);
  }
  return encoding;
}

Array range_error_counts(Rank& rank, Part part) {
  Array& counts = QuantizationState::of(rank).counts;
  if (!counts) counts = rank.device().full(DType::float32, {part_count, 3}, 0);
  return counts.flat_part(3 * static_cast<std::int64_t>(part), 3);
}

void start_rounding_step(Rank& rank, std::int64_t step) {
  QuantizationState& state = QuantizationState::of(rank);
  state.rounding_step = step;
  state.passes_before_step = rank.tape().backward_passes;
}

std::uint64_t rounding_seed(Rank& rank) {
  const QuantizationState& state = QuantizationState::of(rank);
  return hash_step(hash_step(0, state.rounding_step), rank.tape().backward_passes - state.passes_before_step);
}

void start_quantization_metrics(Rank& rank) {
  QuantizationState& state = QuantizationState::of(rank);
  if (rank.mesh().stages() > 1) range_error_counts(rank, Part::weights);  // Another stage may have counts.
  if (!state.counts) return;
  const Array own = std::exchange(state.counts, {});
  state.summed_counts = rank.device().start_read(rank.communicator().all_reduce(own, rank.mesh().active_axes()).wait());
}

}  // namespace detail

QuantizationMetrics take_quantization_metrics(Rank& rank) {
  std::optional<detail::Readback>& summed = detail::QuantizationState::of(rank).summed_counts;
  if (!summed) detail::start_quantization_metrics(rank);
  if (!summed) return {};
  const std::vector<float> counts = std::exchange(summed, std::nullopt).value().get<float>();
  const auto errors = [&counts](detail::Part part) -> std::optional<RangeErrors> {
    const float* of_part = &counts[3 * static_cast<std::size_t>(part)];
    if (of_part[2] == 0) return std::nullopt;
    return RangeErrors{double{of_part[0]} / of_part[2], double{of_part[1]} / of_part[2]};
  };
  return {errors(detail::Part::activations), errors(detail::Part::weights), errors(detail::Part::gradients)};
}

}  // namespace tessera
