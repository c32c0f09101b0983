#include "tessera/train/adamw.hpp"

#include "parameter/parameter_state.hpp"
#include "tensor/movement.hpp"
#include "train/setting_range.hpp"
#include "train/state_noise.hpp"

namespace tessera {
namespace {

std::vector<OptimizerGroup> one_adamw_group(const AdamWOptions& options) {
  const AdamWRuleOptions rule{options.beta1, options.beta2, options.epsilon, options.state_dtype};
  return {{.rule = std::make_shared<AdamWRule>(rule), .weight_decay = options.weight_decay}};
}

/// The kernel reads its operands as flat arrays of one length, so a rule that hands on other state must not reach it.
void require_moments(const ParameterUpdate& parameter, DType dtype) {
  const detail::Form& master = parameter.weights.state().master_form();
  const auto is_moment = [&](const AnyParameter& moment) {
    const detail::Form& form = moment.state().master_form();
    return form.layout == master.layout && form.shape == master.shape && moment.state().assigned_as == dtype;
  };
  if (parameter.state.size() >= 2 && is_moment(parameter.state[0]) && is_moment(parameter.state[1])) return;
  throw InputError("AdamWRule: the state of " + parameter.weights.state().subject() +
                   " must begin with the two moments that AdamWRule::state_for declares");
}

}  // namespace

AdamWRule::AdamWRule(const AdamWRuleOptions& options) : options_(options) {
  detail::require_within("beta1", options.beta1, 1);
  detail::require_within("beta2", options.beta2, 1);
  detail::require_within("epsilon", options.epsilon);
  if (static_cast<float>(options.epsilon) == 0)
    throw InputError("optimizer: epsilon is 0, so a zero gradient would give NaN");
}

std::vector<StateSpec> AdamWRule::state_for(const AnyParameter& weights) const {
  return {StateSpec::like("first_moment", weights, options_.state_dtype),
          StateSpec::like("second_moment", weights, options_.state_dtype)};
}

void AdamWRule::update(const ParameterUpdate& parameter) { update_with(parameter, parameter.weights.gradient()); }

void AdamWRule::update_with(const ParameterUpdate& parameter, const ShardedTensor<float, Auto>& gradient) const {
  require_moments(parameter, options_.state_dtype);
  detail::ParameterState& state = parameter.weights.state();
  if (gradient.layout().names() != state.form.layout.names() || gradient.shape() != state.form.shape) {
    throw InputError("AdamWRule: a gradient [" + to_string(gradient.layout()) + "] of the shape " +
                     to_string(sizes(gradient.shape())) + " does not have the dimensions of " + state.subject());
  }
  const Array own_gradient = detail::moved(gradient.untyped(), state.master_form().layout).local();
  parameter.weights.rank().device().run(kernel_for(parameter, own_gradient));
}

detail::kernels::AdamW AdamWRule::kernel_for(const ParameterUpdate& parameter, const Array& gradient) const {
  detail::ParameterState& state = parameter.weights.state();
  const Array weights = state.writable_master();
  const Array copy = state.room_for_working_copy();
  return {.weights = weights.view(),
          .grad = gradient.view(),
          .first_moment = parameter.state[0].state().writable_master().view(),
          .second_moment = parameter.state[1].state().writable_master().view(),
          .grad_factor = parameter.clip_factor,
          .learning_rate = parameter.learning_rate,
          .beta1 = options_.beta1,
          .beta2 = options_.beta2,
          .epsilon = options_.epsilon,
          .weight_decay = parameter.weight_decay,
          .step = parameter.step,
          .working_copy = copy ? std::optional(copy.view()) : std::nullopt,
          .noise = options_.state_dtype == DType::float32 ? detail::kernels::RoundingNoise()
                                                          : detail::state_noise(parameter, 0)};
}

AdamW::AdamW(const ParameterList& parameters, const AdamWOptions& options)
    : Optimizer(parameters, one_adamw_group(options), {options.clip_norm, options.zero1, options.allow_unused}) {}

}  // namespace tessera
