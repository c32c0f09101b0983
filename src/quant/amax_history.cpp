#include "tessera/quant/amax_history.hpp"

#include <algorithm>
#include <cmath>

#include "parameter/parameter_state.hpp"

namespace tessera {

using detail::part_count;

AmaxHistory::AmaxHistory(Rank& rank, std::int64_t steps)
    : values_(rank, Layout(Names{"part", "step"}), {part_count, 1 + steps}, {.kind = ParameterKind::state}) {
  if (steps < 1) throw InputError("an amax history remembers at least one step, not " + std::to_string(steps));
  values_.initialize(0);
  mirror_.resize(part_count * (1 + steps));
  mirrored_version_ = values_.state().version();
}

const std::vector<float>& AmaxHistory::on_host() const {
  Device& device = values_.rank().device();
  if (std::exchange(mirrored_version_, values_.state().version()) != values_.state().version() &&
      device.holds_values()) {
    mirror_ = device.download<float>(values_.value().local());
  }
  return mirror_;
}

float AmaxHistory::range(detail::Part part, DType codes) const {
  const float known = on_host()[static_cast<std::int64_t>(part) * values_.shape()[1].size];
  return known > 0 ? known : code_bound(codes);
}

void AmaxHistory::observe(detail::Part part, const Array& largest) {
  Device& device = values_.rank().device();
  if (!observed_) observed_ = device.full(DType::float32, {part_count}, 0);
  const detail::View own = observed_.view().slice(0, static_cast<std::int64_t>(part), 1);
  device.run(detail::kernels::Binary{detail::kernels::BinaryOp::maximum, own, largest.view({1}), own});
}

void AmaxHistory::push(std::span<const float> largest) {
  std::vector<float> rows = on_host();
  const std::int64_t width = values_.shape()[1].size;
  for (std::int64_t part = 0; part < part_count; ++part) {
    // One NaN would otherwise hold the scale still for as long as it is remembered.
    if (!std::isfinite(largest[part]) || largest[part] < 0) continue;
    const std::span<float> steps(&rows[part * width + 1], width - 1);
    std::shift_right(steps.begin(), steps.end(), 1);
    steps[0] = largest[part];
    if (const float most = std::ranges::max(steps); most > 0) rows[part * width] = most;
  }
  detail::ParameterState& state = values_.state();
  state.set_master({state.form, state.form.device().upload<float>(rows, {part_count, width})});
  mirror_ = std::move(rows);
  mirrored_version_ = state.version();
}

void AmaxHistory::finish_step(std::span<const std::shared_ptr<AmaxHistory>> histories, bool applied) {
  start_finishing(histories)(applied);
}

std::function<void(bool)> AmaxHistory::start_finishing(std::span<const std::shared_ptr<AmaxHistory>> histories) {
  std::vector<std::pair<std::shared_ptr<AmaxHistory>, Array>> used;
  for (const auto& history : histories) {
    // Every pipeline stage keeps all the histories. A negative amax says that this one saw no product.
    if (Rank& rank = history->values_.rank(); !history->observed_ && rank.mesh().stages() > 1)
      history->observed_ = rank.device().full(DType::float32, {part_count}, -1);
    if (history->observed_) used.emplace_back(history, std::exchange(history->observed_, {}));
  }
  if (used.empty()) return [](bool /*applied*/) {};
  Rank& rank = used[0].first->values_.rank();
  const Array own = rank.device().empty(DType::float32, {std::ssize(used), part_count});
  for (std::int64_t i = 0; i < std::ssize(used); ++i) {
    rank.device().run(detail::kernels::Copy{used[i].second.view(), own.view().at(i)});
  }
  const Array all = rank.communicator().all_reduce(own, rank.mesh().active_axes(), Reduction::max).wait();
  return [&rank, used, all_largest = rank.device().start_read(all)](bool applied) {
    if (!applied || !rank.device().holds_values()) return;
    const std::vector<float> largest = all_largest.get<float>();
    for (std::size_t i = 0; i < used.size(); ++i)
      used[i].first->push(std::span(largest).subspan(i * part_count, part_count));
  };
}

}  // namespace tessera
