#pragma once

#include <tessera/models/family.hpp>

namespace gpt2 {

/// GPT-2, for `ModelRegistry::add`.
tessera::ModelFamily family();

}  // namespace gpt2
