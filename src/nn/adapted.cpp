#include "nn/adapted.hpp"

#include <algorithm>

#include "parameter/parameter_state.hpp"

namespace tessera::detail {

ParameterList without_factors(const ParameterList& parameters) {
  std::vector<NamedParameter> kept(parameters.begin(), parameters.end());
  std::erase_if(kept, [](const NamedParameter& entry) { return entry.parameter.state().factor_of.has_value(); });
  return kept;
}

bool has_adapters(const ParameterList& parameters) {
  return std::ranges::any_of(parameters, [](const auto& entry) { return entry.parameter.state().adapter.has_value(); });
}

}  // namespace tessera::detail
