#include "tessera/tensor/grouped.hpp"

#include "tensor/local.hpp"
#include "tensor/movement.hpp"
#include "tensor/product.hpp"

namespace tessera::detail {
namespace {

/// Any of the three products among rows, other rows and a stack of matrices; the result's dimensions say which.
LocalProduct prepare_groups(const GemmOperand& first, const GemmOperand& second, const Form& result,
                            const Array& sizes) {
  const Names& out = result.layout.names();
  const Name& leader = out[out.size() - 2];
  const bool in_order = first.values.layout().has(leader) && first.values.layout().rank() == 2;
  const GemmOperand& a = in_order ? first : second;
  const GemmOperand& b = in_order ? second : first;
  const Name inner = (a.values.layout().names() - out)[0];
  return {.kind = out.size() == 2 ? LocalProduct::Kind::grouped : LocalProduct::Kind::grouped_outer,
          .a = as_matrices(a, {}, {leader}, {inner}),
          .b = as_matrices(b, b.values.layout().names() - Names{inner, out.back()}, {inner}, {out.back()}),
          .natural = result,
          .order = out,
          .sizes = sizes};
}

Product grouped_product(const Layout& a, const Layout& b, const Form& result, const Value& sizes) {
  const Names& out = result.layout.names();
  return {.a = shared_with(a, b),
          .b = shared_with(b, a),
          .result = result,
          .rows = {out[out.size() - 2]},
          .columns = {out.back()},
          .inner = a.names() - out,
          .grouped = a.names()[0],
          .prepare = [counts = sizes.local()](const GemmOperand& first, const GemmOperand& second, const Form& form) {
            return prepare_groups(first, second, form, counts);
          }};
}

}  // namespace

Product plan_gmm(const Value& x, const Value& w, const Value& sizes) {
  const Layout rows = x.layout().unmarked();
  const Verdict verdict = rules::gmm(rows, w.layout().unmarked(), sizes.layout());
  if (!curable(verdict)) require(verdict, "gmm", {&x.layout(), &w.layout(), &sizes.layout()});
  require(grouped_rows(rows, sizes.layout()), "gmm", {&x.layout(), &w.layout(), &sizes.layout()});
  // In auto mode the matrices go where the rows are.
  const Layout matrices = w.layout()
                              .unmarked()
                              .without_axes(rows.axes())
                              .with_axes(sizes.layout().names()[0], sizes.layout().axes_at(0))
                              .with_axes(rows.names()[1], rows.axes_at(1));
  joined("gmm", w, sizes, {});
  return grouped_product(
      rows, matrices,
      joined("gmm", x, w, require(rules::gmm(rows, matrices, sizes.layout()), "gmm", {&rows, &matrices})), sizes);
}

Product plan_tgmm(const Value& a, const Value& b, const Value& sizes) {
  const Layout first = a.layout().unmarked();
  const Verdict verdict = rules::tgmm(first, b.layout().unmarked(), sizes.layout());
  if (!curable(verdict)) require(verdict, "tgmm", {&a.layout(), &b.layout(), &sizes.layout()});
  const Layout second = b.layout().unmarked().without_axes(first.axes()).with_axes(first.names()[0], first.axes_at(0));
  const Layout out =
      require(rules::tgmm(first, second, sizes.layout()), "tgmm", {&a.layout(), &b.layout(), &sizes.layout()});
  joined("tgmm", a, b, {});
  require_same_rank("tgmm", a, sizes);
  return grouped_product(first, second, {&a.rank(), out, {sizes.shape()[0], a.shape()[1], b.shape()[1]}}, sizes);
}

Value gmm(const Value& x, const Value& w, const Value& sizes) { return run_product(plan_gmm(x, w, sizes), x, w); }

Value tgmm(const Value& a, const Value& b, const Value& sizes) { return run_product(plan_tgmm(a, b, sizes), a, b); }

}  // namespace tessera::detail
