#include "tensor/local.hpp"

#include <fmt/format.h>

namespace tessera::detail {

void require_same_rank(std::string_view operation, const Value& a, const Value& b) {
  if (&a.rank() != &b.rank()) throw InputError(fmt::format("{}: the operands belong to different ranks", operation));
}

Form joined(std::string_view operation, const Value& a, const Value& b, const Layout& layout) {
  require_same_rank(operation, a, b);
  for (const Name& dim : a.layout().names() & b.layout().names()) {
    const Extent& extent = a.form().extent(dim);
    if (extent == b.form().extent(dim) && extent.ragged == b.form().extent(dim).ragged) continue;
    throw LayoutError(
        Fault::mismatched_extents,
        fmt::format("{} of [{}] and [{}]: the shapes {} and {} disagree on '{}'.", operation, to_string(a.layout()),
                    to_string(b.layout()), to_string(sizes(a.shape())), to_string(sizes(b.shape())), to_string(dim)));
  }
  Form form{&a.rank(), layout, {}};
  for (const Name& dim : layout.names()) {
    Extent extent = (a.layout().has(dim) ? a : b).form().extent(dim);
    extent.uneven = extent.uneven || (b.layout().has(dim) && b.form().extent(dim).uneven);
    form.shape.push_back(extent);
  }
  return form;
}

View broadcast(const Array& local, const Names& names, const Names& order, const Dims& extents) {
  const View own = local.view();
  View view = own;
  view.shape = extents;
  view.strides = {};
  for (const Name& dim : order) view.strides.push_back(names.contains(dim) ? own.strides[names.find(dim)] : 0);
  return view;
}

Value converted(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x.detached() : Value(x.form(), x.device().convert(x.local(), dtype));
}

Value permuted(const Value& x, const Names& order) {
  if (order == x.layout().names()) return x.detached();
  const Form form = x.form().in(x.layout().select(order).with_marks_of(x.layout()));
  const Array from = x.local();
  const View elements = broadcast(from, x.layout().names(), order, form.box().extents);
  if (elements.contiguous()) return {form, from};
  const Array to = form.empty(x.dtype());
  x.device().run(kernels::Copy{elements, to.view()});
  return {form, to};
}

Array zipped_elements(kernels::BinaryOp op, const Value& a, const Value& b, const Form& form) {
  const Array left = a.local();
  const Array right = b.local();
  Array out = form.empty(a.dtype());
  const Names& order = form.layout.names();
  form.device().run(kernels::Binary{op, broadcast(left, a.layout().names(), order, out.shape()),
                                    broadcast(right, b.layout().names(), order, out.shape()), out.view()});
  return out;
}

Value zip(kernels::BinaryOp op, const Value& a, const Value& b, const Form& form) {
  const Array out = zipped_elements(op, a, b, form);
  const Axes pending = a.layout().unreduced() | b.layout().unreduced();
  if (form.layout.reduced().empty() && form.layout.unreduced() == pending) return {form, out};
  return {{form.rank, form.layout.unmarked().with_unreduced(pending), form.shape}, out};
}

Value compared(kernels::Comparison op, const Value& a, const Value& b, const Form& form) {
  const Array left = a.local();
  const Array right = b.local();
  const Array out = form.empty(DType::int32);
  const Names& order = form.layout.names();
  form.device().run(kernels::Compare{op, broadcast(left, a.layout().names(), order, out.shape()),
                                     broadcast(right, b.layout().names(), order, out.shape()), out.view()});
  return {form.in(form.layout.unmarked()), out};
}

Value selected(const Value& mask, const Value& a, const Value& b, const Form& form) {
  const Array chosen = mask.local();
  const Array left = a.local();
  const Array right = b.local();
  const Array out = form.empty(a.dtype());
  const auto view = [&](const Array& local, const Value& x) {
    return broadcast(local, x.layout().names(), form.layout.names(), out.shape());
  };
  form.device().run(kernels::Select{view(chosen, mask), view(left, a), view(right, b), out.view()});
  return {form, out};
}

void accumulate_into(std::optional<Value>& sum, const Value& term) {
  const Array so_far = sum.value().local();
  sum.reset();
  const Array total = so_far.sole_owner() ? so_far : term.form().empty(so_far.dtype());
  term.device().run(kernels::Binary{kernels::BinaryOp::add, so_far.view(), term.local().view(), total.view()});
  sum = Value(term.form(), total);
}

std::int64_t local_count(const Form& form, const Names& dims) {
  const Dims extents = form.box().extents;
  std::int64_t count = 1;
  for (const Name& dim : dims) count *= extents[form.layout.names().find(dim)];
  return count;
}

bool has_whole_rows(const Value& x, const Name& dim) {
  return x.layout().names().back() == dim && !x.shape().back().ragged &&
         x.rank().mesh().size_of(x.layout().axes_of(dim)) == 1;
}

Value reduced_locally(Reduction op, const Value& x, const Names& kept) {
  const Layout& layout = x.layout();
  if (kept == layout.names()) return x.detached();
  const Names over = layout.names() - kept;
  Array elements = x.local();
  Names remaining = layout.names();
  while (!(remaining & over).empty()) {  // One run of neighbouring dimensions at a time.
    Names before;
    Names run;
    for (const Name& dim : remaining) {
      if (!over.contains(dim) && !run.empty()) break;
      (over.contains(dim) ? run : before).push_back(dim);
    }
    remaining = remaining - run;
    const std::int64_t outer = local_count(x.form(), before);
    const std::int64_t inner = local_count(x.form(), remaining - before);
    const Array smaller = x.device().empty(DType::float32, {outer, inner});
    x.device().run(kernels::Reduce{op, elements.view({outer, local_count(x.form(), run), inner}), smaller.view()});
    elements = smaller;
  }
  const Layout left = layout.select(remaining).with_marks_of(layout);
  return permuted({x.form().in(left.with_unreduced(layout.unreduced() | layout.axes_of_all(over))), elements}, kept);
}

}  // namespace tessera::detail
