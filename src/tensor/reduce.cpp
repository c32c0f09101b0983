#include "tessera/tensor/reduce.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/elementwise.hpp"
#include "tessera/tensor/mask.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// Sums this rank's part in float32, which leaves a pending sum over the axes that split what was summed.
Value partial_sum(const Value& x, const Names& kept) {
  const Form form = x.form().in(x.layout().gradient());
  return record(reduced_locally(Reduction::sum, x, kept), {&x}, [form](const Value& gradient, const Inputs& inputs) {
    const Array from = gradient.local();
    const Array to = form.empty(inputs.dtype(0));
    form.device().run(
        kernels::Copy{broadcast(from, gradient.layout().names(), form.layout.names(), to.shape()), to.view()});
    inputs.give(0, {form, to});
  });
}

Value wide_sum(std::string_view operation, const Value& x, const Names& over) {
  const Layout out = require(rules::sum(x.layout(), over), operation, {&x.layout()});
  return reshard(partial_sum(x, out.names()), out);
}

/// The operand of a softmax or its like: finished, in float32, and known to have the dimensions `over`.
Value wide_logits(std::string_view operation, const Value& x, const Names& over) {
  const Layout finished = x.layout().with_unreduced({});
  require(rules::max(finished, over), operation, {&x.layout()});
  return cast(reshard(x, finished), DType::float32);
}

/// `x` is float32, and `kernel` has no views yet.
Value fused_proportions(const Value& x, kernels::Proportions kernel) {
  const Names& names = x.layout().names();
  const Dims shape{local_count(x.form(), names - Names{names.back()}), x.shape().back().size};
  const Array in = x.local(), out = x.form().empty(DType::float32),
              totals = x.device().empty(DType::float32, {shape[0]});
  kernel.x = in.view(shape);
  kernel.out = out.view(shape);
  kernel.totals = totals.view();
  x.device().run(kernel);
  return record({x.form(), out}, {&x},
                [kernel, viewed = std::array{out, totals}](const Value& gradient, const Inputs& inputs) {
                  const Array grad = gradient.local(), dx = gradient.form().empty(DType::float32);
                  gradient.device().run(
                      kernels::ProportionsGradient{kernel, grad.view(kernel.out.shape), dx.view(kernel.out.shape)});
                  inputs.give(0, {gradient.form(), dx});
                });
}

}  // namespace

Value sum(const Value& x, const Names& over) { return cast(wide_sum("sum", x, over), x.dtype()); }

Value sum_to(const Value& x, const Layout& to) {
  if (const Verdict verdict = rules::sum_to(x.layout(), to); !curable(verdict))
    require(verdict, "sum", {&x.layout(), &to});
  return cast(reshard(partial_sum(x, to.names()), to), x.dtype());
}

Value mean(const Value& x, const Names& over) {
  const Value total = wide_sum("mean", x, over);
  const Shape averaged = x.form().in(Layout(over)).shape;
  if (std::ranges::any_of(averaged, &Extent::ragged))
    throw InputError("mean: a ragged dimension has no one extent. Use sum.");
  const auto count = static_cast<float>(element_count(sizes(averaged)));
  return cast(binary(BinaryOp::divide, total, constant_for(total, count)), x.dtype());
}

Value softmax(const Value& operand, const Names& over) {
  const Value x = wide_logits("softmax", operand, over);
  if (over.size() == 1 && has_whole_rows(x, over[0]))
    return cast(fused_proportions(x, {.softmax = true}), operand.dtype());
  const Value exponentials = unary(UnaryOp::exp, binary(BinaryOp::subtract, x, max(x.detached(), over)));
  return cast(binary(BinaryOp::divide, exponentials, sum(exponentials, over)), operand.dtype());
}

Value proportions(const Value& operand, const Names& over, float total) {
  constexpr float epsilon = 1e-20F;
  const Value x = wide_logits("proportions", operand, over);
  if (over.size() == 1 && has_whole_rows(x, over[0]))
    return cast(fused_proportions(x, {.epsilon = epsilon, .factor = total}), operand.dtype());
  return cast(affine(binary(BinaryOp::divide, x, affine(sum(x, over), 1, epsilon)), total, 0), operand.dtype());
}

Value log_softmax(const Value& operand, const Names& over) {
  const Value x = wide_logits("log_softmax", operand, over);
  const Value shifted = binary(BinaryOp::subtract, x, max(x.detached(), over));
  const Value log_total = unary(UnaryOp::log, sum(unary(UnaryOp::exp, shifted), over));
  return cast(binary(BinaryOp::subtract, shifted, log_total), operand.dtype());
}

Value logsumexp(const Value& operand, const Names& over) {
  const Value x = wide_logits("logsumexp", operand, over);
  const Value largest = max(x.detached(), over);
  // Subtracting an infinite maximum would make a NaN of a result that is infinite.
  const Value finite = compare(Comparison::less, unary(UnaryOp::abs, largest), std::numeric_limits<double>::infinity());
  const Value shift = where(finite, largest, 0.0, DType::float32);
  const Value total = sum(unary(UnaryOp::exp, binary(BinaryOp::subtract, x, shift)), over);
  return cast(binary(BinaryOp::add, unary(UnaryOp::log, total), shift), operand.dtype());
}

Value max(const Value& operand, const Names& over) {
  const Value x = reshard(operand, operand.layout().with_unreduced({}));
  const Layout out = require(rules::max(x.layout(), over), "max", {&x.layout()});
  const Value local = reduced_locally(Reduction::max, x, out.names());
  const Value largest = converted(finish_maximum(local, x.layout().axes_of_all(over)), x.dtype());
  return record(largest, {&x}, [x = x.detached(), largest, over](const Value& gradient, const Inputs& inputs) {
    const Value wins = converted(zip(BinaryOp::equal, x, largest, x.form()), DType::float32);
    const Value share = zip(BinaryOp::divide, converted(gradient, DType::float32), sum(wins, over), gradient.form());
    inputs.give(0, zip(BinaryOp::multiply, wins, share, x.form()));
  });
}

}  // namespace tessera::detail
