#pragma once

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

/// The first report stands.
__device__ __forceinline__ void report(Fault* first, const Fault& fault) {
  if (atomicCAS(&first->kind, Fault::none, fault.kind) == Fault::none) *first = fault;
}

/// The indices in `view`. One outside `range` is reported, and the caller's kernel must pass over it.
const std::int32_t* checked_indices(const View& view, const IndexRange& range, const Context& context);

__device__ __forceinline__ bool within(std::int64_t index, std::int64_t count) { return index >= 0 && index < count; }

}  // namespace tessera::detail::cuda
