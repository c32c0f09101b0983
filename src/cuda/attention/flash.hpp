#pragma once
// Our own flash attention, for every mask. It takes bfloat16 heads of up to 256 elements, in multiples of 8, whose
// arrays start at multiples of 16 bytes.

#include "cuda/context.hpp"

namespace tessera::detail::cuda {

/// Whether the GPU has the shared memory for these heads, and positions fit in 30 bits.
bool flash_fits(const kernels::Attention& kernel, const Context& context);

void attend_in_flash(const kernels::Attention& kernel, const Context& context);
void attend_in_flash(const kernels::AttentionGradient& kernel, const Context& context);

}  // namespace tessera::detail::cuda
