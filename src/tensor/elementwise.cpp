#include "tessera/tensor/elementwise.hpp"

#include <algorithm>
#include <array>

#include "tensor/alignment.hpp"
#include "tensor/deferred.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

using kernels::Comparison;

Aligned align_for(BinaryOp op, const Value& a, const Value& b) {
  const Layout& layout = a.layout();
  // The usual case needs no rule. Operands of other shapes or ranks go the long way, to be refused there.
  const auto same_extent = [](const Extent& x, const Extent& y) {
    return x == y && x.uneven == y.uneven && x.ragged == y.ragged;
  };
  if (layout == b.layout() && layout.axes() == layout.splitting() && &a.rank() == &b.rank() &&
      std::ranges::equal(a.shape(), b.shape(), same_extent)) {
    return {a.form(), a.detached(), b.detached()};
  }
  switch (op) {
    case BinaryOp::add: return align("add", rules::add(a.layout(), b.layout()), a, b);
    case BinaryOp::subtract: return align("sub", rules::add(a.layout(), b.layout()), a, b);
    case BinaryOp::multiply: return align("mul", rules::multiply(a.layout(), b.layout()), a, b);
    case BinaryOp::divide: return align("div", rules::divide(a.layout(), b.layout()), a, b);
    case BinaryOp::power: return align("pow", rules::nonlinear_pair(a.layout(), b.layout()), a, b);
    case BinaryOp::minimum: return align("minimum", rules::nonlinear_pair(a.layout(), b.layout()), a, b);
    default: return align("maximum", rules::nonlinear_pair(a.layout(), b.layout()), a, b);
  }
}

/// `binary_gradient` for a power, in float32. It is 0 where the power does not vary with the operand.
Value power_gradient(std::size_t which, const Value& gradient, const Value& base, const Value& exponent) {
  const Form& form = gradient.form();
  const auto apply = [&form](BinaryOp op, const Value& x, const Value& y) { return zip(op, x, y, form); };
  const Value a = converted(base, DType::float32), b = converted(exponent, DType::float32);
  const Value zero = scalar(gradient.rank(), DType::float32, 0);
  const auto against_zero = [&zero](Comparison op, const Value& x) { return compared(op, x, zero, x.form()); };
  const Value slope = which == 0 ? apply(BinaryOp::multiply, apply(BinaryOp::power, a, affine(b, 1, -1)), b)
                                 : apply(BinaryOp::multiply, apply(BinaryOp::power, a, b), unary(UnaryOp::log, a));
  const Value flat = which == 0 ? against_zero(Comparison::equal, b)
                                : compared(Comparison::both, against_zero(Comparison::equal, a),
                                           against_zero(Comparison::greater_equal, b), form);
  return selected(flat, zero, apply(BinaryOp::multiply, slope, gradient), form);
}

/// A term of the gradient of operand `which`, in the result's dimensions. `a` and `b` are aligned.
Value binary_gradient(BinaryOp op, std::size_t which, const Value& gradient, const Value& a, const Value& b) {
  const auto apply = [&gradient](BinaryOp with, const Value& x, const Value& y) {
    return zip(with, x, y, gradient.form());
  };
  const Value& own = which == 0 ? a : b;
  const Value& other = which == 0 ? b : a;
  if (op == BinaryOp::multiply) return apply(op, gradient, other);
  if (op == BinaryOp::divide) {
    const Value over_divisor = apply(op, gradient, b);
    return which == 0 ? over_divisor : affine(apply(BinaryOp::multiply, over_divisor, apply(op, a, b)), -1, 0);
  }
  if (op == BinaryOp::power) return power_gradient(which, gradient, a, b);
  const Form& form = gradient.form();
  const Value shared = selected(compared(Comparison::equal, a, b, form), affine(gradient, 0.5F, 0), gradient, form);
  const Value loses = compared(op == BinaryOp::maximum ? Comparison::less : Comparison::greater, own, other, form);
  return selected(loses, scalar(gradient.rank(), gradient.dtype(), 0), shared, form);
}

Value finished(const Value& x) { return reshard(x, x.layout().with_unreduced({})); }

Value record_sum(BinaryOp op, const Value& result, const Value& a, const Value& b) {
  const std::array names{a.layout().names(), b.layout().names()};
  return record(result, {&a, &b}, [op, names](const Value& gradient, const Inputs& inputs) {
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Value term = reduced_locally(Reduction::sum, gradient, names[i]);
      inputs.give(i, op == BinaryOp::subtract && i == 1 ? affine(term, -1, 0) : term);
    }
  });
}

}  // namespace

Value binary(BinaryOp op, const Value& a, const Value& b) {
  const Aligned in = align_for(op, a, b);
  const Value result(in.result, zipped_elements(op, in.a, in.b, in.result));
  if (op == BinaryOp::add || op == BinaryOp::subtract) return record_sum(op, result, a, b);
  return record(result, {&a, &b}, [op, x = in.a, y = in.b](const Value& gradient, const Inputs& inputs) {
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Names& own = (i == 0 ? x : y).layout().names();
      inputs.give(i, reduced_locally(Reduction::sum, binary_gradient(op, i, gradient, x, y), own));
    }
  });
}

Value deferred_sum(const Value& a, const Value& b) {
  if (!a.device().preferences().gpu_fusions || a.layout() != b.layout()) return binary(BinaryOp::add, a, b);
  const Aligned in = align_for(BinaryOp::add, a, b);
  return record_sum(BinaryOp::add, defer(in.result, a.dtype(), Deferred::Sum{in.a.local(), in.b.local()}), a, b);
}

Value binary(BinaryOp op, const Term& a, const Term& b) { return binary(op, tensor_beside(a, b), tensor_beside(b, a)); }

Value power(const Term& base, const Term& exponent) {
  if (!exponent.tensor && exponent.number == 2) {
    const Value x = finished(*base.tensor);
    return binary(BinaryOp::multiply, x, x);
  }
  // A number stays float32 here, since a power would magnify its rounding to bfloat16.
  const Value& tensor = base.tensor ? *base.tensor : *exponent.tensor;
  const auto operand = [&tensor](const Term& term) { return tensor_of(term, tensor.rank(), DType::float32); };
  return cast(binary(BinaryOp::power, operand(base), operand(exponent)), tensor.dtype());
}

Value unary(UnaryOp op, const Value& operand) {
  const Value x = finished(operand);
  const Array in = x.local();
  const Array out = x.form().empty(x.dtype());
  x.device().run(kernels::Unary{op, in.view(), out.view()});
  return record({x.form(), out}, {&x}, [op, in](const Value& gradient, const Inputs& inputs) {
    const Array dx = gradient.form().empty(in.dtype());
    gradient.device().run(kernels::UnaryGradient{op, in.view(), gradient.local().view(), dx.view()});
    inputs.give(0, {gradient.form(), dx});
  });
}

Value affine(const Value& operand, float factor, float shift) {
  const Value x = shift == 0 ? operand : finished(operand);
  const Array out = x.form().empty(x.dtype());
  x.device().run(kernels::Affine{x.local().view(), out.view(), factor, shift});
  return record({x.form(), out}, {&x}, [factor](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, factor == 1 ? gradient : affine(gradient, factor, 0));
  });
}

Value constant_for(const Value& x, float value) {
  const Layout& layout = x.layout();
  return full({&x.rank(), Layout().with_reduced(layout.unreduced() | layout.reduced()), {}}, DType::float32, value);
}

Value cast(const Value& x, DType dtype) { return x.dtype() == dtype ? x : record(converted(x, dtype), {&x}, pass_on); }

Value swiglu(const Value& gate, const Value& up) {
  Value result = deferred_swiglu(gate, up);
  result.local();  // A caller may wait for the device, or let it end, before it asks for the elements.
  return result;
}

Value deferred_swiglu(const Value& gate, const Value& up) {
  if (gate.layout().names() != up.layout().names()) {
    return binary(BinaryOp::multiply, unary(UnaryOp::silu, gate), finished(up));
  }
  const Aligned in = align("swiglu", rules::nonlinear_pair(gate.layout(), up.layout()), gate, up);
  const Array gates = in.a.local();
  const Array ups = in.b.local();
  const Value result = defer(in.result, gates.dtype(), Deferred::SwiGlu{gates, ups});
  return record(result, {&gate, &up}, [gates, ups](const Value& gradient, const Inputs& inputs) {
    using Gradient = Deferred::SwiGluGradient;
    const auto both = std::make_shared<Gradient::Both>(Gradient::Both{gates, ups, gradient.local()});
    inputs.give(0, defer(gradient.form(), gates.dtype(), Gradient{both, 0}));
    inputs.give(1, defer(gradient.form(), ups.dtype(), Gradient{both, 1}));
  });
}

}  // namespace tessera::detail
