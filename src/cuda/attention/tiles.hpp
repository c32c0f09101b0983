#pragma once
// Attention as cuBLASLt products around a softmax, a few queries at a time. It takes every shape, mask and type.

#include "cuda/context.hpp"

namespace tessera::detail::cuda {

void attend_in_tiles(const kernels::Attention& kernel, const Context& context);
void attend_in_tiles(const kernels::AttentionGradient& kernel, const Context& context);

}  // namespace tessera::detail::cuda
