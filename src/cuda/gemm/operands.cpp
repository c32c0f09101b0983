#include "cuda/gemm/operands.hpp"

#include <limits>

#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

std::int64_t per_access(DType dtype) { return 16 / size_of(dtype); }

}  // namespace

std::int64_t leading_of(const View& stack) {
  return stack.shape[1] > 1 ? stack.strides[1] : round_up(stack.shape[2], per_access(stack.dtype));
}

bool has_aligned_rows(const View& stack) {
  const std::int64_t leading = leading_of(stack), unit = per_access(stack.dtype);
  return reinterpret_cast<std::uintptr_t>(stack.data()) % 16 == 0 && (stack.strides[2] == 1 || stack.shape[2] == 1) &&
         leading % unit == 0 && leading >= stack.shape[2] && leading <= std::numeric_limits<std::int32_t>::max() &&
         (stack.shape[0] == 1 || stack.strides[0] % unit == 0);
}

Staged aligned_room(DType dtype, const Dims& shape, const Context& context) {
  const Array room = context.device.empty(dtype, {shape[0], shape[1], round_up(shape[2], per_access(dtype))});
  return {room.view().slice(2, 0, shape[2]), room};
}

Staged with_aligned_rows(const Scaled& x, DType dtype, const Context& context) {
  const bool scaled = x.scales.data != nullptr;
  if (!scaled && x.dtype() == dtype && has_aligned_rows(x.values)) return {x.values};
  Staged copy = aligned_room(dtype, x.values.shape, context);
  if (scaled) {
    dequantize(x, {}, copy.values, context);
  } else {
    run(kernels::Copy{x.values, copy.values}, context);
  }
  return copy;
}

Staged padded_codes(const View& codes, std::int64_t lines, std::int64_t front, std::int64_t depth,
                    const Context& context) {
  const Dims& shape = codes.shape;
  const bool exact = shape[1] == lines && shape[2] == depth;
  if (exact && has_aligned_rows(codes)) return {codes};
  Staged copy = aligned_room(codes.dtype, {shape[0], lines, depth}, context);
  if (!exact) run(kernels::Fill{copy.room.view(), 0}, context);
  run(kernels::Copy{codes, copy.values.part({{0, 0, front}, shape})}, context);
  return copy;
}

}  // namespace tessera::detail::cuda
