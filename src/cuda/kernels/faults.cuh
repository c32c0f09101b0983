#pragma once

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {

/// The first report stands.
__device__ __forceinline__ void report(Fault* first, const Fault& fault) {
  if (atomicCAS(&first->kind, Fault::none, fault.kind) == Fault::none) *first = fault;
}

/// The indices in `view`. One outside `range` is reported, and the caller's kernel must pass over it.
const std::int32_t* checked_indices(const View& view, const IndexRange& range, const Context& context);

/// Indices that are checked as they are read, which spares that launch.
struct CheckedIndices {
  const std::int32_t* data = nullptr;  ///< If it is null, entry i is i.
  IndexRange range{};
  Fault* fault = nullptr;

  /// Unless `all_are_read` by the caller's kernel, they are checked now.
  CheckedIndices(const std::optional<View>& view, const IndexRange& allowed, bool all_are_read, const Context& context)
      : data(view ? view->data<std::int32_t>() : nullptr), range(allowed), fault(context.fault) {
    if (view && !all_are_read) checked_indices(*view, range, context);
  }

  /// One outside the range is reported, and comes out as `nowhere`.
  __device__ __forceinline__ std::int64_t operator[](std::int64_t i) const {
    if (data == nullptr) return i;
    const std::int32_t index = data[i];
    if (range.admits(index)) return index;
    report(fault, {Fault::index, range, false, index});
    return nowhere;
  }
};

__device__ __forceinline__ bool within(std::int64_t index, std::int64_t count) { return index >= 0 && index < count; }

}  // namespace tessera::detail::cuda
