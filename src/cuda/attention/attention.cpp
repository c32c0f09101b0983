// The routes of attention: cuDNN for the plain causal mask, our flash attention for other masks, and tiles of GEMMs for
// float32, for decoding and for heads that suit neither.

#include <algorithm>
#include <array>

#include "cuda/attention/flash.hpp"
#include "cuda/attention/fused.hpp"
#include "cuda/attention/tiles.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

bool suits_tensor_cores(std::initializer_list<View> views) {
  return std::ranges::all_of(views, [](const View& x) {
    return x.dtype == DType::bfloat16 && reinterpret_cast<std::uintptr_t>(x.data()) % 16 == 0 && x.shape[3] > 0 &&
           x.shape[3] % 8 == 0 && x.shape[3] <= 256;
  });
}

/// The only mask that `FusedShape` describes. A window that hides no key is none.
bool is_plainly_causal(const kernels::Attention& kernel) {
  return kernel.keys_after == 0 && kernel.first_key(kernel.q.shape[1] - 1) == 0 && !kernel.segments;
}

struct Part {
  FusedShape shape;
  FusedPlan plan;
};

/// cuDNN makes its sums repeat with memory that grows with the square of the length. To stay linear, it is given fewer
/// rows at a time, and then fewer heads.
Part largest_part(const FusedShape& whole, FusedAttention& cudnn) {
  const std::int64_t linear = 32 * whole.batch * whole.heads * whole.keys * whole.width + (std::int64_t{256} << 20);
  const auto next_divisor = [](std::int64_t count) {
    std::int64_t factor = 2;
    while (count % factor != 0) ++factor;
    return count / factor;
  };
  for (FusedShape part = whole;;) {
    const FusedPlan plan = cudnn.prepare(part);
    if (!plan.refusal.empty() || plan.workspace_bytes <= linear) return {part, plan};
    if (part.batch * part.kv_heads == 1) break;
    std::int64_t& count = part.batch > 1 ? part.batch : part.kv_heads;
    count = next_divisor(count);
    part.head_parts = whole.kv_heads / part.kv_heads;
    part.heads = whole.heads / part.head_parts;
    if (part.heads * whole.queries % 4 != 0) break;  // Each part's statistics must start at a multiple of 16 bytes.
  }
  return {whole, {.refusal = "cuDNN needs too much memory for rows this long, unless --unordered-sums is given"}};
}

FusedArrays starting_at(FusedArrays arrays, const FusedShape& whole, std::int64_t row, std::int64_t kv_head) {
  const auto advance = [](void*& data, std::int64_t bytes) {
    if (data != nullptr) data = static_cast<std::byte*>(data) + bytes;
  };
  const std::int64_t head = kv_head * (whole.heads / whole.kv_heads), query = row * whole.queries * whole.heads + head,
                     key = row * whole.key_room * whole.kv_heads + kv_head;
  for (void** data : {&arrays.q, &arrays.dq}) advance(*data, 2 * query * whole.width);
  for (void** data : {&arrays.out, &arrays.grad}) advance(*data, 2 * query * whole.v_width);
  for (void** data : {&arrays.k, &arrays.dk}) advance(*data, 2 * key * whole.width);
  for (void** data : {&arrays.v, &arrays.dv}) advance(*data, 2 * key * whole.v_width);
  advance(arrays.log_sum_exp, 4 * (row * whole.heads + head) * whole.queries);
  return arrays;
}

/// Starts cuDNN's kernel for one pass if there is one. `arrays` has those of the backward pass, if this is that.
bool start_fused(const kernels::Attention& kernel, bool backward, FusedArrays arrays, const Context& context) {
  const Dims& q = kernel.q.shape;
  const FusedShape shape{q[0],
                         q[1],
                         kernel.first_query + q[1],
                         kernel.k.shape[1],
                         q[2],
                         kernel.k.shape[2],
                         q[3],
                         kernel.v.shape[3],
                         kernel.scale,
                         backward};
  // cuDNN accepts other unequal widths, but its gradients for them are known to be wrong.
  const bool sound = shape.width == shape.v_width || (shape.width == 192 && shape.v_width == 128) ||
                     std::max(shape.width, shape.v_width) < 128;
  if (context.fused_attention == nullptr || !is_plainly_causal(kernel) || kernel.soft_cap != 0 ||
      kernel.first_query < 0 || shape.keys > kernel.key_count() || !(kernel.scale > 0) || (backward && !sound)) {
    return false;
  }
  const Part part = largest_part(shape, *context.fused_attention);
  if (!part.plan.refusal.empty()) {
    context.routes->fall_back("causal attention runs without cuDNN, since " + part.plan.refusal);
    return false;
  }

  arrays.q = kernel.q.data();
  arrays.k = kernel.k.data();
  arrays.v = kernel.v.data();
  arrays.out = kernel.out.data();
  arrays.log_sum_exp = kernel.log_sum_exp.data();
  const Array workspace = context.device.empty(DType::int8, {part.plan.workspace_bytes});
  for (std::int64_t row = 0; row < shape.batch; row += part.shape.batch) {
    for (std::int64_t kv_head = 0; kv_head < shape.kv_heads; kv_head += part.shape.kv_heads) {
      context.fused_attention->start(part.shape, starting_at(arrays, shape, row, kv_head), workspace.view().data());
    }
  }
  ++context.routes->cudnn;
  return true;
}

/// Whether either fused route is meant for the kernel, and can read `arrays`.
bool is_fusable(const kernels::Attention& kernel, std::initializer_list<View> arrays, const Context& context) {
  // A decoder has another number of keys each time, and too few queries to fill a block.
  constexpr std::int64_t fewest_queries = 16;
  const auto is_narrow = [](const View& x) { return x.dtype == DType::bfloat16; };
  if (kernel.q.shape[1] < fewest_queries || kernel.k.shape[1] == 0 || !std::ranges::all_of(arrays, is_narrow))
    return false;
  if (suits_tensor_cores(arrays)) return true;
  context.routes->fall_back(
      "attention runs in tiles of GEMMs, since its heads are over 256 wide, not a multiple of 8, or not aligned");
  return false;
}

template <class Kernel>
bool start_flash(const Kernel& kernel, const kernels::Attention& forward, const Context& context) {
  if (context.avoided.flash) return false;
  if (!flash_fits(forward, context)) {
    context.routes->fall_back(
        "attention runs in tiles of GEMMs, since this GPU has too little shared memory for its heads");
    return false;
  }
  attend_in_flash(kernel, context);
  ++context.routes->flash;
  return true;
}

}  // namespace

void run(const kernels::Attention& kernel, const Context& context) {
  if (kernel.log_sum_exp.size() == 0) return;
  const bool fusable = is_fusable(kernel, {kernel.q, kernel.k, kernel.v, kernel.out}, context);
  if (fusable && (start_fused(kernel, false, {}, context) || start_flash(kernel, kernel, context))) return;
  attend_in_tiles(kernel, context);
}

void run(const kernels::Merged<kernels::Attention>& kernel, const Context& context) {
  for (const kernels::Attention& part : kernel.parts) run(part, context);
}

void run(const kernels::AttentionGradient& kernel, const Context& context) {
  const auto& [forward, grad, dq, dk, dv] = kernel;
  std::int64_t seen = 0;
  if (forward.log_sum_exp.size() > 0) {
    const bool fusable = is_fusable(forward, {forward.q, forward.k, forward.v, forward.out, grad, dq, dk, dv}, context);
    const FusedArrays arrays{.grad = grad.data(), .dq = dq.data(), .dk = dk.data(), .dv = dv.data()};
    if (!fusable || !start_fused(forward, true, arrays, context)) {
      if (!fusable || !start_flash(kernel, forward, context)) attend_in_tiles(kernel, context);
      return;
    }
    seen = forward.first_query + dq.shape[1];
  }
  for (const View& x : {dk, dv}) run(kernels::Fill{x.slice(1, seen, x.shape[1] - seen), 0}, context);
}

}  // namespace tessera::detail::cuda
