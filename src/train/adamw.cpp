#include "tessera/train/adamw.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "quant/parameter_state.hpp"
#include "tessera/nn/quantization.hpp"

namespace tessera {
namespace {

void require_within(std::string_view name, double value, double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  throw InputError(fmt::format("AdamW: {} is {}, and must be at least 0 and {}", name, value,
                               std::isinf(limit) ? "finite" : fmt::format("below {}", limit)));
}

AnyParameter zero_moment(const AnyParameter& weights) {
  const detail::Form& form = weights.state().master_form();
  AnyParameter moment(*form.rank, form.layout, form.shape, {.kind = ParameterKind::bias});
  moment.initialize(0);
  moment.set_trainable(false);
  return moment;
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

AdamW::AdamW(const ParameterList& parameters, const AdamWOptions& options)
    : options_(options), parameters_(parameters) {
  require_within("beta1", options.beta1, 1);
  require_within("beta2", options.beta2, 1);
  require_within("epsilon", options.epsilon);
  require_within("the weight decay", options.weight_decay);
  require_within("the clipping norm", options.clip_norm);
  if (static_cast<float>(options.epsilon) == 0)
    throw InputError("AdamW: epsilon is 0, so a zero gradient would give NaN");
  for (const NamedParameter& entry : parameters) {
    const AnyParameter& weights = entry.parameter;
    if (!weights.trainable()) {
      frozen_.push_back(entry);
      continue;
    }
    if (options.zero1) weights.split_master_over("data");
    if (weights.has_values()) weights.assign(weights.value());  // Widens weights that were loaded as bfloat16.
    slots_.push_back({entry.path, weights, zero_moment(weights), zero_moment(weights)});
  }
  if (slots_.empty()) throw InputError("AdamW: no parameter is trainable");
}

StepResult AdamW::step(double learning_rate) {
  require_within("the learning rate", learning_rate);
  for (const NamedParameter& entry : frozen_) {
    if (!entry.parameter.trainable()) continue;
    throw InputError(
        fmt::format("AdamW: '{}' was frozen when this optimizer was made. Make another for it.", entry.path));
  }
  std::vector<NamedParameter> trained;
  trained.reserve(slots_.size());
  for (const Slot& slot : slots_) trained.push_back({slot.path, slot.weights});
  const float norm = gradient_norm(trained);
  const bool finite = std::isfinite(norm);
  const double factor = options_.clip_norm > 0 ? std::min(1.0, options_.clip_norm / (norm + 1e-6)) : 1;
  updates_ += finite ? 1 : 0;

  for (const Slot& slot : slots_) {
    if (finite && slot.weights.trainable()) {
      const ParameterKind kind = slot.weights.options().kind;
      const Array gradient = slot.weights.gradient().local();
      slot.weights.rank().device().run(detail::kernels::AdamW{
          .weights = slot.weights.state().writable_master().view(),
          .grad = gradient.view(),
          .first_moment = slot.first_moment.state().writable_master().view(),
          .second_moment = slot.second_moment.state().writable_master().view(),
          .grad_factor = static_cast<float>(factor),
          .learning_rate = learning_rate,
          .beta1 = options_.beta1,
          .beta2 = options_.beta2,
          .epsilon = options_.epsilon,
          .weight_decay =
              (kind == ParameterKind::matrix || kind == ParameterKind::table) && slot.weights.shape().size() > 1
                  ? options_.weight_decay
                  : 0,
          .step = updates_});
    }
    slot.weights.clear_gradient();
  }
  finish_quantization_step(parameters_, updates_, finite);
  return {norm, finite};
}

void AdamW::set_updates(std::int64_t updates) {
  updates_ = updates;
  finish_quantization_step(parameters_, updates_, false);
}

void AdamW::visit(ParameterVisitor& visitor) const {
  for (const Slot& slot : slots_) {
    visitor("first_moment." + slot.path, slot.first_moment);
    visitor("second_moment." + slot.path, slot.second_moment);
  }
  for (const NamedParameter& history : amax_histories(parameters_)) visitor(history.path, history.parameter);
}

}  // namespace tessera
