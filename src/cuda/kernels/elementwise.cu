// Kernels that treat each element of contiguous views alike.

#include "cuda/kernels/loops.cuh"

namespace tessera::detail::cuda {
namespace {

using kernels::UnaryOp;

__device__ __forceinline__ Pack map_values(UnaryOp op, const Pack& pack) {
  switch (op) {
    case UnaryOp::exp: return each(pack, [](float x) { return expf(x); });
    case UnaryOp::log: return each(pack, [](float x) { return logf(x); });
    case UnaryOp::sqrt: return each(pack, [](float x) { return sqrtf(x); });
    case UnaryOp::rsqrt: return each(pack, [](float x) { return 1 / sqrtf(x); });
    case UnaryOp::tanh: return each(pack, [](float x) { return tanhf(x); });
    case UnaryOp::sigmoid: return each(pack, [](float x) { return Sigmoid(x).value; });
    case UnaryOp::silu: return each(pack, [](float x) { return silu(x); });
    case UnaryOp::erf: return each(pack, [](float x) { return erff(x); });
    case UnaryOp::gelu: return each(pack, [](float x) { return weighted(x, normal_cdf(x)); });
    case UnaryOp::gelu_tanh: return each(pack, [](float x) { return weighted(x, gelu_tanh_gate(x).value); });
    case UnaryOp::relu: return each(pack, [](float x) { return x <= 0 ? 0 : x; });
    case UnaryOp::abs: return each(pack, [](float x) { return fabsf(x); });
    default: return each(pack, [](float x) { return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x))); });
  }
}

__device__ __forceinline__ Pack map_slopes(UnaryOp op, const Pack& pack) {
  switch (op) {
    case UnaryOp::exp: return each(pack, [](float x) { return expf(x); });
    case UnaryOp::log: return each(pack, [](float x) { return 1 / x; });
    case UnaryOp::sqrt: return each(pack, [](float x) { return 0.5F / sqrtf(x); });
    case UnaryOp::rsqrt: return each(pack, [](float x) { return -0.5F / sqrtf(x) / x; });
    case UnaryOp::tanh: return each(pack, [](float x) { return 4 * Sigmoid(x + x).slope(); });
    case UnaryOp::sigmoid: return each(pack, [](float x) { return Sigmoid(x).slope(); });
    case UnaryOp::silu: return each(pack, [](float x) { return silu_slope(x); });
    case UnaryOp::erf: return each(pack, [](float x) { return erf_peak_slope * expf(-x * x); });
    case UnaryOp::gelu: return each(pack, [](float x) { return gelu_slope(x); });
    case UnaryOp::gelu_tanh: return each(pack, [](float x) { return gelu_tanh_slope(x); });
    case UnaryOp::abs: return each(pack, [](float x) { return x > 0 ? 1.0F : x < 0 ? -1.0F : 0.0F; });
    default: return each(pack, [](float x) { return Sigmoid(x).value; });
  }
}

__device__ __forceinline__ Pack map_gradients(UnaryOp op, const Pack& x, const Pack& grad) {
  if (op == UnaryOp::relu) return tabulate([&](int i) { return x[i] <= 0 ? 0 : grad[i]; });
  const Pack slopes = map_slopes(op, x);
  return tabulate([&](int i) { return grad[i] * slopes[i]; });
}

}  // namespace

void run(const kernels::Unary& kernel, const Context& context) {
  const Reals x = kernel.x, out = kernel.out;
  const UnaryOp op = kernel.op;
  for_each_pack(context, kernel.out.size(), [=] __device__(std::int64_t first, int count) {
    out.store(first, count, map_values(op, x.load(first, count)));
  });
}

void run(const kernels::UnaryGradient& kernel, const Context& context) {
  const Reals x = kernel.x, grad = kernel.grad, dx = kernel.dx;
  const UnaryOp op = kernel.op;
  for_each_pack(context, kernel.dx.size(), [=] __device__(std::int64_t first, int count) {
    dx.store(first, count, map_gradients(op, x.load(first, count), grad.load(first, count)));
  });
}

void run(const kernels::Affine& kernel, const Context& context) {
  const Reals x = kernel.x, out = kernel.out;
  const float factor = kernel.factor, shift = kernel.shift;
  for_each_pack(context, kernel.out.size(), [=] __device__(std::int64_t first, int count) {
    out.store(first, count, each(x.load(first, count), [&](float value) { return fmaf(value, factor, shift); }));
  });
}

void run(const kernels::SwiGlu& kernel, const Context& context) {
  const Reals gate = kernel.gate, up = kernel.up, out = kernel.out;
  for_each_pack(context, kernel.out.size(), [=] __device__(std::int64_t first, int count) {
    const Pack x = gate.load(first, count), y = up.load(first, count);
    out.store(first, count, tabulate([&](int i) { return silu(x[i]) * y[i]; }));
  });
}

void run(const kernels::SwiGluGradient& kernel, const Context& context) {
  const Reals gate = kernel.gate, up = kernel.up, grad = kernel.grad, dgate = kernel.dgate, dup = kernel.dup;
  for_each_pack(context, kernel.grad.size(), [=] __device__(std::int64_t first, int count) {
    const Pack x = gate.load(first, count), y = up.load(first, count), g = grad.load(first, count);
    dgate.store(first, count, tabulate([&](int i) { return g[i] * y[i] * silu_slope(x[i]); }));
    dup.store(first, count, tabulate([&](int i) { return g[i] * silu(x[i]); }));
  });
}

}  // namespace tessera::detail::cuda
