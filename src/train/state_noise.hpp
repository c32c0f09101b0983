#pragma once

#include "parameter/parameter_state.hpp"
#include "runtime/hash.hpp"
#include "tessera/train/update_rule.hpp"

namespace tessera::detail {

/// The noise that rounds `parameter.state[index]` in this step. A resumed run draws the same.
inline kernels::RoundingNoise state_noise(const ParameterUpdate& parameter, std::size_t index) {
  const Form& form = parameter.state[index].state().master_form();
  return {form.box().origin, sizes(form.shape), hash_step(hash_text(index, parameter.path), parameter.step)};
}

}  // namespace tessera::detail
