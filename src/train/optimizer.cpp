#include "tessera/train/optimizer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "parameter/parameter_state.hpp"
#include "tessera/nn/quantization.hpp"
#include "tessera/tensor/gradient.hpp"
#include "train/setting_range.hpp"

namespace tessera {
namespace {

AnyParameter zeros_beside_master(const AnyParameter& weights) {
  const detail::Form& form = weights.state().master_form();
  AnyParameter state(*form.rank, form.layout, form.shape, {.kind = ParameterKind::state});
  state.initialize(0);
  return state;
}

bool decays(const AnyParameter& weights) {
  const ParameterKind kind = weights.options().kind;
  return (kind == ParameterKind::matrix || kind == ParameterKind::table) && weights.shape().size() > 1;
}

}  // namespace

float gradient_norm(const ParameterList& parameters) {
  if (parameters.size() == 0) return 0;
  Rank& rank = parameters.begin()->parameter.rank();
  const Axes& all = rank.mesh().active_axes();
  const Array own = rank.device().full(DType::float32, {1}, 0);
  for (const NamedParameter& entry : parameters) {
    if (!entry.parameter.trainable()) continue;
    const ShardedTensor<float, Auto> gradient = entry.parameter.gradient();
    // Of the ranks that hold the same part, the first counts it.
    if (rank.mesh().index_in_group(rank.index(), all - gradient.layout().axes()) != 0) continue;
    rank.device().run(detail::kernels::SumSquares{gradient.local().view(), own.view()});
  }
  const Array total = rank.communicator().all_reduce(own, all).wait();
  return rank.device().holds_values() ? std::sqrt(rank.device().download<float>(total)[0]) : 0;
}

Optimizer::Optimizer(const ParameterList& parameters, std::vector<std::string> state_names,
                     const OptimizerOptions& options)
    : clip_norm_(options.clip_norm),
      allow_unused_(options.allow_unused),
      parameters_(parameters),
      state_names_(std::move(state_names)) {
  detail::require_within("the clipping norm", clip_norm_);
  for (const NamedParameter& entry : parameters) {
    const AnyParameter& weights = entry.parameter;
    if (!weights.trainable()) {
      frozen_.push_back(entry);
      continue;
    }
    if (options.zero1) weights.split_master_over("data");
    if (weights.has_values()) weights.assign(weights.value());  // Widens weights that were loaded as bfloat16.
    Slot& slot = slots_.emplace_back(Slot{entry.path, weights});
    while (slot.state.size() < state_names_.size()) slot.state.push_back(zeros_beside_master(weights));
  }
  if (slots_.empty()) throw InputError("optimizer: no parameter is trainable");
}

void Optimizer::require_gradients() const {
  std::vector<std::string> unreached;
  for (const Slot& slot : slots_) {
    if (slot.weights.trainable() && !slot.weights.state().has_gradient()) unreached.push_back(slot.path);
  }
  if (unreached.empty()) return;
  throw InputError(fmt::format(
      "optimizer: no backward pass reached the trainable parameter '{}'{}, which would never learn. Use it in the "
      "loss, freeze it, or set allow_unused.",
      unreached[0], unreached.size() > 1 ? fmt::format(" and {} more", unreached.size() - 1) : ""));
}

StepResult Optimizer::step(double learning_rate) {
  detail::require_within("the learning rate", learning_rate);
  for (const NamedParameter& entry : frozen_) {
    if (!entry.parameter.trainable()) continue;
    throw InputError(
        fmt::format("optimizer: '{}' was frozen when this optimizer was made. Make another for it.", entry.path));
  }
  const bool empty = std::ranges::all_of(slots_, [](const Slot& slot) {
    return slot.weights.state().had_empty_batch && !slot.weights.state().has_gradient();
  });
  if (!empty && !allow_unused_) require_gradients();

  const NoGradients untracked(slots_[0].weights.rank());
  std::vector<NamedParameter> trained;
  trained.reserve(slots_.size());
  for (const Slot& slot : slots_) trained.push_back({slot.path, slot.weights});
  const float norm = empty ? 0 : gradient_norm(trained);
  const bool applied = !empty && std::isfinite(norm);
  const auto factor = static_cast<float>(clip_norm_ > 0 ? std::min(1.0, clip_norm_ / (norm + 1e-6)) : 1);
  updates_ += applied ? 1 : 0;

  for (const Slot& slot : slots_) {
    if (applied && slot.weights.trainable() && slot.weights.state().has_gradient())
      update({slot.weights, slot.state, learning_rate, factor, decays(slot.weights)});
    slot.weights.clear_gradient();
  }
  finish_quantization_step(parameters_, updates_, applied);
  return {norm, applied, empty};
}

void Optimizer::set_updates(std::int64_t updates) {
  updates_ = updates;
  finish_quantization_step(parameters_, updates_, false);
}

void Optimizer::visit(ParameterVisitor& visitor) const {
  for (const Slot& slot : slots_) {
    for (std::size_t i = 0; i < state_names_.size(); ++i) visitor(state_names_[i] + '.' + slot.path, slot.state[i]);
  }
  for (const NamedParameter& history : amax_histories(parameters_)) visitor(history.path, history.parameter);
}

}  // namespace tessera
