#include "tensor/alignment.hpp"

#include <limits>

#include "runtime/refuse.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tessera/layout/elementwise_rules.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

Aligned align(std::string_view operation, const Verdict& verdict, const Value& a, const Value& b) {
  const Layout out =
      curable(verdict) ? settle(a.layout(), b.layout()) : require(verdict, operation, {&a.layout(), &b.layout()});
  return {joined(operation, a, b, out), aligned_with(out, a), aligned_with(out, b)};
}

Layout settle(const Layout& a, const Layout& b) {
  Layout out = wider(a, b).unmarked();
  const Layout& other = &wider(a, b) == &a ? b : a;
  for (const Name& dim : other.names()) {
    if (out.axes_of(dim).empty() && (other.axes_of(dim) & out.axes()).empty())
      out = out.with_axes(dim, other.axes_of(dim));
  }
  return out;
}

Value aligned_with(const Layout& out, const Value& x) {
  return moved(x, out.select(x.layout().names()).with_unreduced(x.layout().unreduced() & out.unreduced()));
}

Value scalar(Rank& rank, DType dtype, double number) {
  if (dtype != DType::int32) return full({&rank}, dtype, static_cast<float>(number));
  using Limits = std::numeric_limits<std::int32_t>;
  if (number < Limits::min() || number > Limits::max())
    refuse("an operation on an int32 tensor", "the number {} does not fit in int32", number);
  const auto whole = static_cast<std::int32_t>(number);  // `full` takes a float, which would round it.
  return distribute({&rank}, dtype, std::as_bytes(std::span(&whole, 1)));
}

Value tensor_of(const Term& term, Rank& rank, DType dtype) {
  return term.tensor ? *term.tensor : scalar(rank, dtype, term.number);
}

Value tensor_beside(const Term& term, const Term& other) {
  return term.tensor ? *term.tensor : scalar(other.tensor->rank(), other.tensor->dtype(), term.number);
}

}  // namespace tessera::detail
