#include "tessera/train/update_rule.hpp"

#include <fmt/format.h>

#include <utility>

#include "parameter/parameter_state.hpp"
#include "train/state_noise.hpp"

namespace tessera {

StateSpec StateSpec::like(std::string name, const AnyParameter& weights, DType dtype) {
  return along(std::move(name), weights, weights.layout().names(), dtype);
}

StateSpec StateSpec::along(std::string name, const AnyParameter& weights, const Names& dims, DType dtype) {
  const detail::Form& master = weights.state().master_form();
  if ((master.layout.names() & dims).size() != dims.size()) {
    throw InputError(fmt::format("optimizer: the state '{}' wants the dimensions {}, but {} has {}", name,
                                 to_string(dims), weights.state().subject(), to_string(master.layout.names())));
  }
  const detail::Form form = master.in(master.layout.select(dims));
  return {std::move(name), form.layout, form.shape, dtype};
}

void ParameterUpdate::assign_state(std::size_t index, const ShardedTensor<float, Auto>& value) const {
  if (index >= state.size()) throw InputError(fmt::format("optimizer: '{}' has no state[{}]", path, index));
  detail::ParameterState& own = state[index].state();
  own.set_master(value.untyped());  // That checks the shape, and lays it out.
  if (own.assigned_as == DType::float32) return;
  const Array rounded = own.master_form().empty(own.assigned_as);
  own.form.device().run(detail::kernels::RoundStochastically{own.master().local().view(), rounded.view(),
                                                             detail::state_noise(*this, index)});
  own.set_master({own.master_form(), rounded});
}

std::vector<StateSpec> UpdateRule::state_for(const AnyParameter& /*weights*/) const { return {}; }

void UpdateRule::update_group(std::span<const ParameterUpdate> parameters) {
  for (const ParameterUpdate& parameter : parameters) {
    update(parameter);
    parameter.weights.clear_gradient();  // That makes room for the next update's temporaries.
  }
}

}  // namespace tessera
