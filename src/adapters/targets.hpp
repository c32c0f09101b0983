#pragma once

#include "adapters/sites.hpp"
#include "tessera/train/lora.hpp"

namespace tessera::detail {

/// The adapters that `options` ask for, in the model's order. Throws if a target matches nothing.
std::vector<AdapterSpec> specs_for(const AdapterSites& sites, const LoraOptions& options);

}  // namespace tessera::detail
