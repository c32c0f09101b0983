#include "cpu/row_math.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/row_math.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "cpu/activations-inl.hpp"
#include "cpu/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::HWY_NAMESPACE {
namespace {

using kernels::BinaryOp;
using kernels::UnaryOp;

/// A vector of runs that are likely to come from memory. One core gets a fifth more of it by asking ahead.
struct StreamedVector : WholeVector {
  static constexpr std::int64_t ahead = 256;

  HWY_INLINE Floats load(const float* run) const {
    __builtin_prefetch(run + first + ahead);
    return WholeVector::load(run);
  }
  HWY_INLINE void store(Floats values, float* run) const {
    __builtin_prefetch(run + first + ahead);
    WholeVector::store(values, run);
  }
};

template <class Body>
HWY_INLINE void for_each_streamed(std::int64_t count, const Body& body) {
  std::int64_t first = 0;
  for (; first + lanes <= count; first += lanes) body(StreamedVector{{first}});
  if (first < count) body(PartialVector{first, count - first});
}

/// `out = function(inputs...)`.
template <class Function, class... Inputs>
HWY_INLINE void apply(float* out, std::int64_t count, const Function& function, const Inputs*... inputs) {
  for_each_streamed(count, [&](auto at) HWY_ATTR { at.store(function(at.load(inputs)...), out); });
}

void map(UnaryOp op, const float* x, float* out, std::int64_t count) {
  const auto each = [&](const auto& function) HWY_ATTR { apply(out, count, function, x); };
  switch (op) {
    case UnaryOp::exp: return each([](Floats v) HWY_ATTR { return exp(v); });
    case UnaryOp::log: return each([](Floats v) HWY_ATTR { return log(v); });
    case UnaryOp::sqrt: return each([](Floats v) HWY_ATTR { return hn::Sqrt(v); });
    case UnaryOp::rsqrt: return each([](Floats v) HWY_ATTR { return hn::Div(splat(1), hn::Sqrt(v)); });
    case UnaryOp::tanh: return each([](Floats v) HWY_ATTR { return tanh(v); });
    case UnaryOp::sigmoid: return each([](Floats v) HWY_ATTR { return sigmoid(v).value; });
    case UnaryOp::silu: return each([](Floats v) HWY_ATTR { return weighted(v, sigmoid(v).value); });
    case UnaryOp::softplus: return each([](Floats v) HWY_ATTR { return softplus(v); });
    case UnaryOp::erf: return each([](Floats v) HWY_ATTR { return erf(v); });
    case UnaryOp::gelu: return each([](Floats v) HWY_ATTR { return weighted(v, normal(v).cdf); });
    case UnaryOp::gelu_tanh: return each([](Floats v) HWY_ATTR { return weighted(v, gelu_tanh_gate(v).value); });
    case UnaryOp::relu: return each([](Floats v) HWY_ATTR { return hn::IfThenZeroElse(hn::Le(v, splat(0)), v); });
    case UnaryOp::abs: return each([](Floats v) HWY_ATTR { return hn::Abs(v); });
  }
}

HWY_INLINE Floats sigmoid_slope(Floats x) {
  const Sigmoid gate = sigmoid(x);
  return hn::Mul(gate.value, gate.complement);
}

void map_gradient(UnaryOp op, const float* x, const float* grad, float* dx, std::int64_t count) {
  const auto each = [&](const auto& slope) HWY_ATTR {
    apply(dx, count, [&](Floats v, Floats g) HWY_ATTR { return hn::Mul(g, slope(v)); }, x, grad);
  };
  switch (op) {
    case UnaryOp::exp: return each([](Floats v) HWY_ATTR { return exp(v); });
    case UnaryOp::log: return each([](Floats v) HWY_ATTR { return hn::Div(splat(1), v); });
    case UnaryOp::sqrt: return each([](Floats v) HWY_ATTR { return hn::Div(splat(0.5F), hn::Sqrt(v)); });
    case UnaryOp::rsqrt: return each([](Floats v) HWY_ATTR { return hn::Div(hn::Div(splat(-0.5F), hn::Sqrt(v)), v); });
    case UnaryOp::tanh: return each([](Floats v) HWY_ATTR { return hn::Mul(splat(4), sigmoid_slope(hn::Add(v, v))); });
    case UnaryOp::sigmoid: return each([](Floats v) HWY_ATTR { return sigmoid_slope(v); });
    case UnaryOp::silu: return each([](Floats v) HWY_ATTR { return silu_slope(v, sigmoid(v)); });
    case UnaryOp::softplus: return each([](Floats v) HWY_ATTR { return sigmoid(v).value; });
    case UnaryOp::erf: return each([](Floats v) HWY_ATTR { return erf_slope(v); });
    case UnaryOp::gelu: return each([](Floats v) HWY_ATTR { return gelu_slope(v); });
    case UnaryOp::gelu_tanh: return each([](Floats v) HWY_ATTR { return gelu_tanh_slope(v); });
    case UnaryOp::abs: return each([](Floats v) HWY_ATTR { return sign(v); });
    case UnaryOp::relu:
      return apply(
          dx, count, [](Floats v, Floats g) HWY_ATTR { return hn::IfThenZeroElse(hn::Le(v, splat(0)), g); }, x, grad);
  }
}

void affine(const float* x, float factor, float shift, float* out, std::int64_t count) {
  apply(out, count, [=](Floats v) HWY_ATTR { return hn::MulAdd(v, splat(factor), splat(shift)); }, x);
}

void add_scaled(const float* x, float factor, float* sum, std::int64_t count) {
  apply(sum, count, [=](Floats v, Floats before) HWY_ATTR { return hn::MulAdd(v, splat(factor), before); }, x, sum);
}

void add_products(const float* a, const float* b, float* sum, std::int64_t count) {
  apply(sum, count, [](Floats u, Floats v, Floats before) HWY_ATTR { return hn::MulAdd(u, v, before); }, a, b, sum);
}

void zip(BinaryOp op, const float* a, const float* b, float* out, std::int64_t count) {
  const auto each = [&](const auto& function) HWY_ATTR { apply(out, count, function, a, b); };
  switch (op) {
    case BinaryOp::add: return each([](Floats u, Floats v) HWY_ATTR { return hn::Add(u, v); });
    case BinaryOp::subtract: return each([](Floats u, Floats v) HWY_ATTR { return hn::Sub(u, v); });
    case BinaryOp::multiply: return each([](Floats u, Floats v) HWY_ATTR { return hn::Mul(u, v); });
    case BinaryOp::divide: return each([](Floats u, Floats v) HWY_ATTR { return hn::Div(u, v); });
    case BinaryOp::maximum: return each([](Floats u, Floats v) HWY_ATTR { return max_or_nan(u, v); });
    case BinaryOp::minimum: return each([](Floats u, Floats v) HWY_ATTR { return min_or_nan(u, v); });
    case BinaryOp::power: return each([](Floats u, Floats v) HWY_ATTR { return pow(u, v); });
    case BinaryOp::equal:
      return each([](Floats u, Floats v) HWY_ATTR { return hn::IfThenElseZero(hn::Eq(u, v), splat(1)); });
  }
}

void swiglu(const float* gate, const float* up, float* out, std::int64_t count) {
  apply(out, count, [](Floats x, Floats y) HWY_ATTR { return hn::Mul(weighted(x, sigmoid(x).value), y); }, gate, up);
}

void swiglu_gradient(const float* gate, const float* up, const float* grad, float* dgate, float* dup,
                     std::int64_t count) {
  for_each_streamed(count, [&](auto at) HWY_ATTR {
    const Floats x = at.load(gate);
    const Floats g = at.load(grad);
    const Sigmoid opening = sigmoid(x);
    at.store(hn::Mul(hn::Mul(g, at.load(up)), silu_slope(x, opening)), dgate);
    at.store(hn::Mul(g, weighted(x, opening.value)), dup);
  });
}

/// Folds `term(at)` over `[first, end)` lane by lane, in four chains to hide the latency of `combine`.
template <class Term, class Combine>
HWY_INLINE Floats fold(std::int64_t first, std::int64_t end, float identity, const Term& term, const Combine& combine) {
  Floats a = splat(identity), b = a, c = a, d = a;
  for (; first + 4 * lanes <= end; first += 4 * lanes) {
    a = combine(a, term(StreamedVector{{first}}));
    b = combine(b, term(StreamedVector{{first + lanes}}));
    c = combine(c, term(StreamedVector{{first + 2 * lanes}}));
    d = combine(d, term(StreamedVector{{first + 3 * lanes}}));
  }
  for_each_vector(first, end, [&](auto at) HWY_ATTR { a = combine(a, at.padded(term(at), identity)); });
  return combine(combine(a, b), combine(c, d));
}

/// Adds short blocks in float and their sums in double, so that the error does not grow with `count`.
template <class Term>
HWY_INLINE double sum_terms(std::int64_t count, const Term& term) {
  constexpr std::int64_t block = 128 * lanes;
  const auto add = [](Floats a, Floats b) HWY_ATTR { return hn::Add(a, b); };
  double total = 0;
  for (std::int64_t first = 0; first < count; first += block) {
    total += hn::GetLane(hn::SumOfLanes(floats, fold(first, std::min(first + block, count), 0, term, add)));
  }
  return total;
}

double sum(const float* x, std::int64_t count) {
  return sum_terms(count, [&](auto at) HWY_ATTR { return at.load(x); });
}

double dot(const float* a, const float* b, std::int64_t count) {
  return sum_terms(count, [&](auto at) HWY_ATTR { return hn::Mul(at.load(a), at.load(b)); });
}

float max(const float* x, std::int64_t count) {
  const Floats largest = fold(
      0, count, -infinity, [&](auto at) HWY_ATTR { return at.load(x); },
      [](Floats a, Floats b) HWY_ATTR { return max_or_nan(a, b); });
  return hn::AllFalse(floats, hn::IsNaN(largest)) ? hn::GetLane(hn::MaxOfLanes(floats, largest)) : not_a_number;
}

float log_sum_exp(const float* x, std::int64_t count) {
  const float largest = max(x, count);
  if (!std::isfinite(largest)) return largest;
  const double total =
      sum_terms(count, [&](auto at) HWY_ATTR { return exp_flushed(hn::Sub(at.load(x), splat(largest))); });
  return static_cast<float>(largest + std::log(total));
}

void softmax(const float* x, float log_total, float* out, std::int64_t count) {
  apply(out, count, [=](Floats v) HWY_ATTR { return exp_flushed(hn::Sub(v, splat(log_total))); }, x);
}

void normalize(const float* x, float inverse_rms, const float* scale, float* out, std::int64_t count) {
  apply(out, count, [=](Floats v, Floats s) HWY_ATTR { return hn::Mul(hn::Mul(v, splat(inverse_rms)), s); }, x, scale);
}

void normalize_gradient(const float* x, float inverse_rms, const float* scale, const float* grad, float* dx,
                        float* dscale, std::int64_t count) {
  const Floats factor = splat(inverse_rms);
  const double alignment =
      sum_terms(count, [&](auto at) HWY_ATTR { return hn::Mul(hn::Mul(at.load(grad), at.load(scale)), at.load(x)); });
  const Floats along_x = splat(static_cast<float>(alignment * inverse_rms / static_cast<double>(count)));
  for_each_streamed(count, [&](auto at) HWY_ATTR {
    const Floats g = at.load(grad);
    const Floats unit = hn::Mul(at.load(x), factor);
    at.store(hn::MulAdd(g, unit, at.load(dscale)), dscale);
    at.store(hn::Mul(hn::NegMulAdd(unit, along_x, hn::Mul(g, at.load(scale))), factor), dx);
  });
}

void rotate(const Rotation& rotation, const float* x, float* out, std::int64_t heads, std::int64_t width) {
  const float* cosines = rotation.cosines;
  const float* sines = rotation.sines;
  const std::int64_t pairs = rotation.pairs;
  for (std::int64_t head = 0; head < heads; ++head, x += width, out += width) {
    if (rotation.interleaved) {
#pragma omp simd
      for (std::int64_t i = 0; i < pairs; ++i) {
        const float a = x[2 * i], b = x[2 * i + 1];
        out[2 * i] = a * cosines[i] - b * sines[i];
        out[2 * i + 1] = b * cosines[i] + a * sines[i];
      }
    } else {
      for_each_streamed(pairs, [&](auto at) HWY_ATTR {
        const Floats a = at.load(x), b = at.load(x + pairs), cosine = at.load(cosines), sine = at.load(sines);
        at.store(hn::Sub(hn::Mul(a, cosine), hn::Mul(b, sine)), out);
        at.store(hn::Add(hn::Mul(b, cosine), hn::Mul(a, sine)), out + pairs);
      });
    }
  }
}

void adamw(const AdamWFactors& factors, const float* grad, float* weights, float* first_moment, float* second_moment,
           std::int64_t count) {
  const AdamWFactors by = factors;  // A copy cannot alias the outputs, so it stays in registers.
  for_each_streamed(count, [&](auto at) HWY_ATTR {
    const Floats g = hn::Mul(at.load(grad), splat(by.grad));
    const Floats before = at.load(first_moment);
    const Floats first = hn::MulAdd(hn::Sub(g, before), splat(by.first_rate), before);
    const Floats second =
        hn::MulAdd(hn::Mul(g, splat(by.second_rate)), g, hn::Mul(at.load(second_moment), splat(by.beta2)));
    const Floats denominator = hn::MulAdd(hn::Sqrt(second), splat(by.root_correction), splat(by.epsilon));
    const Floats decayed = hn::Mul(at.load(weights), splat(by.weight));
    at.store(hn::NegMulAdd(splat(by.step_size), hn::Div(first, denominator), decayed), weights);
    at.store(first, first_moment);
    at.store(second, second_moment);
  });
}

void box_muller(const float* for_radius, const float* for_angle, float deviation, float* out, std::int64_t count) {
  const auto draw = [=](Floats u, Floats v) HWY_ATTR {
    const Floats radius = hn::Sqrt(hn::Mul(splat(-2), hn::Log(floats, u)));
    const Floats cosine = hn::Cos(floats, hn::Mul(v, splat(std::numbers::pi_v<float>)));
    return hn::Mul(hn::Mul(radius, cosine), splat(deviation));
  };
  apply(out, count, draw, for_radius, for_angle);
}

}  // namespace

const RowMath* row_functions() {
  static constexpr RowMath functions{.map = map,
                                     .map_gradient = map_gradient,
                                     .affine = affine,
                                     .add_scaled = add_scaled,
                                     .add_products = add_products,
                                     .zip = zip,
                                     .swiglu = swiglu,
                                     .swiglu_gradient = swiglu_gradient,
                                     .sum = sum,
                                     .dot = dot,
                                     .max = max,
                                     .log_sum_exp = log_sum_exp,
                                     .softmax = softmax,
                                     .normalize = normalize,
                                     .normalize_gradient = normalize_gradient,
                                     .rotate = rotate,
                                     .adamw = adamw,
                                     .box_muller = box_muller};
  return &functions;
}

}  // namespace tessera::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tessera::detail::cpu {

HWY_EXPORT(row_functions);

const RowMath& row_math() { return *HWY_DYNAMIC_DISPATCH(row_functions)(); }

}  // namespace tessera::detail::cpu
#endif
