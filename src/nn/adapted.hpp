#pragma once
// What a list of parameters has of adapters.

#include "tessera/nn/module.hpp"

namespace tessera::detail {

/// The parameters that a model's own files hold: all but the factors of adapters.
ParameterList without_factors(const ParameterList& parameters);

bool has_adapters(const ParameterList& parameters);

}  // namespace tessera::detail
