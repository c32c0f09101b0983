#include "cuda/delta_rule.hpp"

#include <algorithm>

#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

/// Chunks are meant for bfloat16 rows that fill one.
bool takes_chunks(std::initializer_list<View> arrays, const Context& context) {
  const auto is_narrow = [](const View& x) { return x.dtype == DType::bfloat16; };
  if (context.avoided.chunks || arrays.begin()->shape[1] < delta_chunk || !std::ranges::all_of(arrays, is_narrow))
    return false;
  const auto fits = [](const View& x) {
    return reinterpret_cast<std::uintptr_t>(x.data()) % 16 == 0 && x.shape[3] > 0 && x.shape[3] % 8 == 0 &&
           x.shape[3] <= widest_chunked_head;
  };
  const char* cause = !std::ranges::all_of(arrays, fits)
                          ? "its heads are over 128 wide, not a multiple of 8, or not aligned"
                      : context.shared_bytes < chunk_shared_bytes() ? "this GPU has too little shared memory"
                                                                    : nullptr;
  if (cause != nullptr) {
    context.routes->fall_back(std::string("the delta rule runs without tensor cores, since ") + cause);
    return false;
  }
  ++context.routes->chunks;
  return true;
}

}  // namespace

void run(const kernels::DeltaRule& kernel, const Context& context) {
  if (kernel.out.size() == 0) return;
  takes_chunks({kernel.q, kernel.k, kernel.v}, context) ? run_chunks(kernel, context) : run_recurrence(kernel, context);
}

void run(const kernels::DeltaRuleGradient& kernel, const Context& context) {
  if (kernel.grad.size() == 0) {
    for (const View& each : {kernel.dq, kernel.dk, kernel.dlog_decay, kernel.dbeta})
      run(kernels::Fill{each, 0}, context);
    return;
  }
  const kernels::DeltaRule& forward = kernel.forward;
  const bool chunked = takes_chunks({forward.q, forward.k, forward.v, kernel.grad}, context);
  chunked ? run_chunks(kernel, context) : run_recurrence(kernel, context);
}

}  // namespace tessera::detail::cuda
