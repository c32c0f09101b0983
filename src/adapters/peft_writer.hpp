#pragma once

#include "tessera/train/lora.hpp"

namespace tessera::detail {

/// Throws `InputError` unless `save_adapter` would keep all that the model learns, in this type.
void require_whole_adapter(const ParameterList& model, DType dtype);

}  // namespace tessera::detail
