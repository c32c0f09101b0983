// The operations of tensor/reduce.hpp that depend on the order along a dimension.

#include "runtime/refuse.hpp"
#include "tensor/alignment.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/tape.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/tensor/reshard.hpp"

namespace tessera::detail {
namespace {

/// This rank's extents as [before `dim`, `dim`, after `dim`].
Dims extents_around(const Form& form, const Name& dim) {
  const Dims extents = form.box().extents;
  const std::size_t middle = form.layout.names().find(dim);
  Dims around{1, 1, 1};
  for (std::size_t i = 0; i < extents.size(); ++i) around[i < middle ? 0 : i == middle ? 1 : 2] *= extents[i];
  return around;
}

Value running_sum(const Value& x, const Name& dim, bool reverse) {
  const Dims shape = extents_around(x.form(), dim);
  const Array out = x.form().empty(x.dtype());
  x.device().run(kernels::CumulativeSum{x.local().view(shape), out.view(shape), reverse});
  return {x.form(), out};
}

}  // namespace

Value cumsum(const Value& operand, const Name& dim) {
  const Layout& layout = operand.layout();
  if (const Verdict verdict = rules::cumsum(layout, dim); !curable(verdict)) require(verdict, "cumsum", {&layout});
  const Value x = reshard(operand, layout.with_axes(dim, {}));
  return record(running_sum(x, dim, false), {&x}, [dim](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, running_sum(gradient, dim, true));
  });
}

Value argmax(const Value& operand, const Name& dim) {
  const Value x = moved(operand, operand.layout().unmarked());
  const Form form = x.form().in(require(rules::argmax(x.layout(), dim), "argmax", {&operand.layout()}));
  const Extent& extent = x.form().extent(dim);
  if (extent.ragged)
    refuse("argmax", "'{}' is ragged, so its positions differ on each mesh. Combine the rows first.", to_string(dim));
  if (extent.size == 0 || extent.size > kernels::FindFirst::not_found)
    refuse("argmax", "'{}' needs from 1 to 2^31 - 1 positions, and has {}", to_string(dim), extent.size);

  const Dims shape = extents_around(x.form(), dim), lines{shape[0], shape[2]};
  const auto first = static_cast<std::int32_t>(x.form().box().origin[x.layout().names().find(dim)]);
  const Array largest = max(x, {dim}).local();
  const Array found = form.empty(DType::int32);
  x.device().run(kernels::FindFirst{x.local().view(shape), largest.view(lines), found.view(lines), first});
  const Axes axes = x.layout().axes_of(dim);
  if (x.rank().mesh().size_of(axes) == 1) return {form, found};
  // The lowest of the ranks' positions, by the one comparison that collectives have.
  const Value zero = scalar(x.rank(), DType::int32, 0);
  const auto negated = [&](const Value& positions) { return zip(kernels::BinaryOp::subtract, zero, positions, form); };
  return negated(finish_maximum(negated({form, found}), axes));
}

}  // namespace tessera::detail
