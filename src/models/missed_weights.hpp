#pragma once

#include <algorithm>
#include <iterator>
#include <vector>

#include "parameter/parameter_state.hpp"
#include "tessera/nn/module.hpp"

namespace tessera::detail {

/// The weights that `recipe` would quantize, and that nobody has given any recipe.
inline std::vector<NamedParameter> weights_missed_by(const Recipe& recipe, const ParameterList& parameters) {
  std::vector<NamedParameter> missed;
  std::ranges::copy_if(parameters, std::back_inserter(missed), [&](const NamedParameter& entry) {
    return recipe.quantizes() && recipe.covers(entry.parameter.operation()) && !entry.parameter.state().recipe_chosen;
  });
  return missed;
}

}  // namespace tessera::detail
