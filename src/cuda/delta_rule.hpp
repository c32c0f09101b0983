#pragma once
// The two routes of the gated delta rule.

#include "cuda/context.hpp"

namespace tessera::detail::cuda {

/// One position at a time, in float32, for heads of up to 256 elements.
void run_recurrence(const kernels::DeltaRule& kernel, const Context& context);
void run_recurrence(const kernels::DeltaRuleGradient& kernel, const Context& context);

inline constexpr int delta_chunk = 64, widest_chunked_head = 128;
/// The shared memory that a block of `run_chunks` needs.
std::size_t chunk_shared_bytes();

/// A chunk at a time on the tensor cores. `q`, `k`, `v` and the gradient are bfloat16 and start at multiples of 16
/// bytes, and their widths are multiples of 8.
void run_chunks(const kernels::DeltaRule& kernel, const Context& context);
void run_chunks(const kernels::DeltaRuleGradient& kernel, const Context& context);

/// Sums the terms that the value heads give for the normalised `heads`, times `factor`, and takes that through the
/// normalisation. `terms` is float32 [tokens, value heads, width].
void differentiate_norm(const View& heads, float factor, float epsilon, const View& terms, const View& dx,
                        const Context& context);

}  // namespace tessera::detail::cuda
