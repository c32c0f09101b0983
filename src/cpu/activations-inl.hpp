// Activations and other special functions of float vectors, right at infinities and NaN too. Highway includes this file
// once per target, hence the toggling guard.
#if defined(TESSERA_CPU_ACTIVATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TESSERA_CPU_ACTIVATIONS_INL
#undef TESSERA_CPU_ACTIVATIONS_INL
#else
#define TESSERA_CPU_ACTIVATIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <limits>
#include <numbers>

#include "cpu/vector_math-inl.hpp"
#include "runtime/gelu_constants.hpp"

HWY_BEFORE_NAMESPACE();
namespace tessera::detail::cpu::HWY_NAMESPACE {
namespace {

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// `sigmoid(x)` and `1 - sigmoid(x)`, neither by subtraction.
struct Sigmoid {
  Floats value, complement;
};

HWY_INLINE Sigmoid sigmoid(Floats x) {
  const Floats ratio = exp_flushed(hn::Neg(hn::Abs(x)));
  const Floats larger = hn::Div(splat(1), hn::Add(splat(1), ratio));
  const Floats smaller = hn::Mul(ratio, larger);
  const auto negative = hn::Lt(x, splat(0));
  return {hn::IfThenElse(negative, smaller, larger), hn::IfThenElse(negative, larger, smaller)};
}

/// `x * weight`, but zero where the weight has vanished, even if x is infinite.
HWY_INLINE Floats weighted(Floats x, Floats weight) {
  return hn::IfThenZeroElse(hn::Eq(weight, splat(0)), hn::Mul(x, weight));
}

HWY_INLINE Floats silu_slope(Floats x, const Sigmoid& gate) {
  return hn::Add(gate.value, weighted(x, hn::Mul(gate.value, gate.complement)));
}

/// Highway's logarithm covers only finite positive numbers.
HWY_INLINE Floats log(Floats x) {
  const Floats finite = hn::IfThenElse(hn::Eq(x, splat(infinity)), x, hn::Log(floats, x));
  const Floats at_edge = hn::IfThenElse(hn::Eq(x, splat(0)), splat(-infinity), splat(not_a_number));
  return hn::IfThenElse(hn::Gt(x, splat(0)), finite, at_edge);
}

HWY_INLINE Floats tanh(Floats x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(floats, x)); }

HWY_INLINE Floats softplus(Floats x) {
  return hn::Add(hn::IfThenZeroElse(hn::Lt(x, splat(0)), x), hn::Log1p(floats, exp_flushed(hn::Neg(hn::Abs(x)))));
}

HWY_INLINE Floats max_or_nan(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); }

HWY_INLINE Floats min_or_nan(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); }

/// It is 0 for a NaN.
HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(x), splat(0)), hn::CopySignToAbs(splat(1), x));
}

/// The coefficients come highest first.
template <class... Coefficients>
HWY_INLINE Floats polynomial(Floats x, float highest, Coefficients... others) {
  Floats sum = splat(highest);
  ((sum = hn::MulAdd(sum, x, splat(others))), ...);
  return sum;
}

/// The standard normal distribution at a point.
struct Normal {
  Floats tail;  ///< The probability beyond the point, away from 0. It keeps its relative accuracy however small it is.
  Floats cdf, density;
};

HWY_INLINE Normal normal(Floats x) {
  const Floats bell = exp_flushed(hn::Mul(hn::Mul(x, splat(-0.5F)), x));
  const Floats t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.25F), splat(1)));
  // A minimax fit of tail / (bell * t) for |x| <= 14, beyond which the bell is 0.
  const Floats ratio = polynomial(t, 0.0165799186F, -0.062793605F, 0.0516556799F, 0.0284315143F, 0.0127153061F,
                                  0.0866551101F, 0.0720000044F, 0.0955156013F, 0.0994925722F, 0.0997479036F);
  const Floats tail = hn::Mul(hn::Mul(ratio, t), bell);
  return {tail, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)), hn::Mul(bell, splat(normal_peak))};
}

HWY_INLINE Floats erf(Floats x) {
  // A minimax fit of erf(x) / x for |x| <= 1, where 1 minus a tail would cancel.
  const Floats ratio = polynomial(hn::Mul(x, x), 7.85385346e-05F, -0.000801019138F, 0.00518832728F, -0.026853811F,
                                  0.112835854F, -0.37612626F, 1.12837911F);
  const Floats far = hn::NegMulAdd(splat(2), normal(hn::Mul(x, splat(std::numbers::sqrt2_v<float>))).tail, splat(1));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(1)), hn::Mul(x, ratio), hn::CopySign(far, x));
}

HWY_INLINE Floats erf_slope(Floats x) { return hn::Mul(splat(erf_peak_slope), exp_flushed(hn::Neg(hn::Mul(x, x)))); }

HWY_INLINE Floats gelu_slope(Floats x) {
  const Normal at = normal(x);
  return hn::Add(at.cdf, weighted(x, at.density));
}

HWY_INLINE Sigmoid gelu_tanh_gate(Floats x) {
  return sigmoid(hn::Mul(x, polynomial(hn::Mul(x, x), gelu_cubic, gelu_linear)));
}

HWY_INLINE Floats gelu_tanh_slope(Floats x) {
  const Sigmoid gate = gelu_tanh_gate(x);
  const Floats inner_slope = polynomial(hn::Mul(x, x), 3 * gelu_cubic, gelu_linear);
  return hn::Add(gate.value, weighted(hn::Mul(x, inner_slope), hn::Mul(gate.value, gate.complement)));
}

/// `x^y` for an x that is not negative, where neither is NaN and x is not 1. It works in double, since in float the
/// exponential would magnify the logarithm's rounding up to a hundred times.
HWY_INLINE Floats positive_power(Floats x, Floats y) {
  constexpr hn::CappedTag<double, lanes / 2> doubles;
  constexpr hn::Rebind<float, decltype(doubles)> half;
  HWY_ALIGN float bases[lanes], exponents[lanes];
  hn::Store(x, floats, bases);
  hn::Store(y, floats, exponents);
  for (std::int64_t first = 0; first < lanes; first += lanes / 2) {
    const auto base = hn::PromoteTo(doubles, hn::Load(half, bases + first));
    // Finite stand-ins for the infinite logarithms, so that an exponent of 0 still gives 1.
    auto logarithm = hn::IfThenElse(hn::Eq(base, hn::Zero(doubles)), hn::Set(doubles, -1e100), hn::Log(doubles, base));
    logarithm = hn::IfThenElse(hn::Eq(base, hn::Inf(doubles)), hn::Set(doubles, 1e100), logarithm);
    const auto product = hn::Mul(logarithm, hn::PromoteTo(doubles, hn::Load(half, exponents + first)));
    const auto bounded = hn::Min(hn::Max(product, hn::Set(doubles, -200)), hn::Set(doubles, 200));
    hn::Store(hn::DemoteTo(half, hn::Exp(doubles, bounded)), half, bases + first);
  }
  return hn::Load(floats, bases);
}

/// With the special cases of `std::pow`.
HWY_INLINE Floats pow(Floats x, Floats y) {
  const Floats size = hn::Abs(x), halved = hn::Mul(y, splat(0.5F));
  const auto whole = hn::Eq(hn::Trunc(y), y);
  const auto odd = hn::AndNot(hn::Eq(hn::Trunc(halved), halved), whole);
  Floats result = hn::IfThenElse(hn::Eq(size, splat(1)), size, positive_power(size, y));
  result = hn::IfThenElse(odd, hn::CopySign(result, x), result);
  const auto no_real_root = hn::AndNot(whole, hn::And(hn::Lt(x, splat(0)), hn::Gt(x, splat(-infinity))));
  result = hn::IfThenElse(hn::Or(no_real_root, hn::Or(hn::IsNaN(x), hn::IsNaN(y))), splat(not_a_number), result);
  return hn::IfThenElse(hn::Or(hn::Eq(x, splat(1)), hn::Eq(y, splat(0))), splat(1), result);
}

}  // namespace
}  // namespace tessera::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
