#include "tessera/tensor/mask.hpp"

#include <array>

#include "tensor/alignment.hpp"
#include "tensor/local.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

/// `op` is `maximum` for a lower bound and `minimum` for an upper one. Unlike those, it gives a tie to `x`.
Value bounded(kernels::BinaryOp op, const Value& x, const Value& bound) {
  const Aligned in = align("clamp", rules::nonlinear_pair(x.layout(), bound.layout()), x, bound);
  const bool lower = op == kernels::BinaryOp::maximum;
  const std::array wins{lower ? Comparison::greater_equal : Comparison::less_equal,
                        lower ? Comparison::less : Comparison::greater};
  const Value result(in.result, zipped_elements(op, in.a, in.b, in.result));
  return record(result, {&x, &bound}, [wins, a = in.a, b = in.b](const Value& gradient, const Inputs& inputs) {
    const Value zero = scalar(gradient.rank(), gradient.dtype(), 0);
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Value term = selected(compared(wins[i], a, b, gradient.form()), gradient, zero, gradient.form());
      inputs.give(i, reduced_locally(Reduction::sum, term, (i == 0 ? a : b).layout().names()));
    }
  });
}

}  // namespace

Value compare(Comparison op, const Term& first, const Term& second) {
  const Value a = tensor_beside(first, second), b = tensor_beside(second, first);
  const Aligned in = align("compare", rules::compare(a.layout(), b.layout()), a, b);
  return {in.result, compared(op, in.a, in.b, in.result).local()};
}

Value where(const Value& mask, const Term& first, const Term& second, DType dtype) {
  const Value a = tensor_of(first, mask.rank(), dtype), b = tensor_of(second, mask.rank(), dtype);
  const Layout& widest = wider(wider(a.layout(), b.layout()), mask.layout());
  const Verdict verdict = rules::where(mask.layout(), a.layout(), b.layout());
  const Layout out = curable(verdict) ? settle(settle(settle(widest, a.layout()), b.layout()), mask.layout())
                                      : require(verdict, "where", {&mask.layout(), &a.layout(), &b.layout()});
  const Value& leader = &widest == &a.layout() ? a : &widest == &b.layout() ? b : mask;
  Form form = leader.form().in(out);
  for (const Value* operand : {&mask, &a, &b}) {
    const Shape shape = joined("where", leader, *operand, out).shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) form.shape[dim].uneven |= shape[dim].uneven;
  }
  const Value chosen = aligned_with(out, mask);
  const Value result = selected(chosen, aligned_with(out, a), aligned_with(out, b), form);
  const std::array names{a.layout().names(), b.layout().names()};
  return record(result, {&a, &b}, [chosen, names](const Value& gradient, const Inputs& inputs) {
    const Value zero = scalar(gradient.rank(), gradient.dtype(), 0);
    for (std::size_t i = 0; i < 2; ++i) {
      if (!inputs.wants(i)) continue;
      const Value term = selected(chosen, i == 0 ? gradient : zero, i == 0 ? zero : gradient, gradient.form());
      inputs.give(i, reduced_locally(Reduction::sum, term, names[i]));
    }
  });
}

Value clamp(const Value& x, const Term& low, const Term& high) {
  const Value raised = bounded(kernels::BinaryOp::maximum, x, tensor_beside(low, x));
  return bounded(kernels::BinaryOp::minimum, raised, tensor_beside(high, x));
}

}  // namespace tessera::detail
