#include "tessera/train/adamw.hpp"

#include "parameter/parameter_state.hpp"
#include "train/setting_range.hpp"

namespace tessera {
namespace {

/// It checks the rest first, since the base class changes the parameters.
OptimizerOptions shared_part_of(const AdamWOptions& options) {
  detail::require_within("beta1", options.beta1, 1);
  detail::require_within("beta2", options.beta2, 1);
  detail::require_within("epsilon", options.epsilon);
  detail::require_within("the weight decay", options.weight_decay);
  if (static_cast<float>(options.epsilon) == 0)
    throw InputError("optimizer: epsilon is 0, so a zero gradient would give NaN");
  return {options.clip_norm, options.zero1, options.allow_unused};
}

}  // namespace

AdamW::AdamW(const ParameterList& parameters, const AdamWOptions& options)
    : Optimizer(parameters, {"first_moment", "second_moment"}, shared_part_of(options)), options_(options) {}

void AdamW::update(const ParameterUpdate& parameter) {
  const Array gradient = parameter.weights.gradient().local();
  const Array weights = parameter.weights.state().writable_master();
  const Array copy = parameter.weights.state().room_for_working_copy();
  parameter.weights.rank().device().run(
      detail::kernels::AdamW{.weights = weights.view(),
                             .grad = gradient.view(),
                             .first_moment = parameter.state[0].state().writable_master().view(),
                             .second_moment = parameter.state[1].state().writable_master().view(),
                             .grad_factor = parameter.clip_factor,
                             .learning_rate = parameter.learning_rate,
                             .beta1 = options_.beta1,
                             .beta2 = options_.beta2,
                             .epsilon = options_.epsilon,
                             .weight_decay = parameter.decays ? options_.weight_decay : 0,
                             .step = updates(),
                             .working_copy = copy ? std::optional(copy.view()) : std::nullopt});
}

}  // namespace tessera
