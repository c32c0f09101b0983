#include "tessera/tensor/expand.hpp"

#include "tensor/local.hpp"
#include "tensor/tape.hpp"

namespace tessera::detail {
namespace {

Value repeated(const Value& x, const Form& form) {
  const Names& own = x.layout().names();
  const Array out = form.empty(x.dtype());
  form.device().run(kernels::Copy{broadcast(x.local(), own, form.layout.names(), out.shape()), out.view()});
  return record({form, out}, {&x}, [own](const Value& gradient, const Inputs& inputs) {
    inputs.give(0, reduced_locally(Reduction::sum, gradient, own));
  });
}

}  // namespace

Value expand(const Value& x, const Name& dim, const Extent& extent) {
  Form form = x.form();
  form.layout = require(rules::expand(x.layout(), dim), "expand", {&x.layout()});
  form.shape.push_back(extent);
  require_fit("expand", x.rank().mesh(), form.layout, form.shape);
  return repeated(x, form);
}

Value expand_like(const Value& x, const Value& other) {
  Layout like = other.layout();
  // Auto mode's choice: a new dimension stays whole if `x` has another use for one of its axes.
  const Axes taken = x.layout().splitting() | x.layout().unreduced();
  for (const Name& dim : other.layout().names()) {
    if (!(like.axes_of(dim) & taken).empty()) like = like.with_axes(dim, {});
  }
  const Layout out = require(rules::expand_like(x.layout(), like), "expand_like", {&x.layout(), &other.layout()});
  return repeated(x, joined("expand_like", x, other, out));
}

}  // namespace tessera::detail
