#include "tessera/parameter/matrices.hpp"

#include <fmt/format.h>

#include "parameter/parameter_state.hpp"
#include "tensor/reinterpret.hpp"
#include "tessera/tensor/reshape.hpp"

namespace tessera::detail {
namespace {

constexpr Names matrix_dims{"stack", "rows", "columns"};

Dims matrix_extents(std::string_view operation, const AnyParameter& parameter) {
  const ParameterOptions& options = parameter.options();
  const Dims saved = options.saved_shape.value_or(sizes(parameter.shape()));
  const bool stacked = options.experts || options.operation == Operation::gmm;
  if (stacked && saved.size() == 3) return saved;
  if (!stacked && saved.size() == 2) return {1, saved[0], saved[1]};
  throw InputError(
      fmt::format("{}: {} has the shape {} in files, which is no {}. Give it a saved_shape that is one, or use another "
                  "rule for it.",
                  operation, parameter.state().subject(), to_string(saved), stacked ? "stack of matrices" : "matrix"));
}

/// Two forms that give each rank the same elements: one with the parameter's dimensions, and one with the matrices'.
struct MatchingForms {
  Form original, matrices;
};

/// A dimension keeps its axes if it is the major part of a matrix dimension, and is all of it or is split evenly.
MatchingForms matching_forms(const Form& form, const Dims& extents) {
  MatchingForms forms{
      form.in(Layout(form.layout.names()).with_marks_of(form.layout)),
      {form.rank, Layout(matrix_dims).with_marks_of(form.layout), {extents[0], extents[1], extents[2]}}};
  std::int64_t before = 1;  // The product of the extents before `dim`.
  for (std::size_t dim = 0; dim < form.shape.size(); before *= form.shape[dim++].size) {
    const Extent extent = form.shape[dim];
    const Axes axes = form.layout.axes_at(dim);
    const bool even = extent.size % form.rank->mesh().size_of(axes) == 0;
    std::int64_t start = 1;
    for (std::size_t side = 0; extent.size > 1 && side < 3; start *= extents[side++]) {
      if (start != before || extents[side] % extent.size != 0 || (!even && extents[side] != extent.size)) continue;
      forms.original.layout = forms.original.layout.with_axes(form.layout.names()[dim], axes);
      forms.matrices.layout = forms.matrices.layout.with_axes(matrix_dims[side], axes);
      forms.matrices.shape[side].uneven = extent.uneven;
    }
  }
  return forms;
}

void require_dimensions(std::string_view operation, const AnyParameter& parameter, const Value& x, const Form& wanted) {
  if (x.layout().names() == wanted.layout.names() && x.shape() == wanted.shape) return;
  throw InputError(fmt::format("{}: {} needs [{}] of the shape {}, not [{}] of the shape {}", operation,
                               parameter.state().subject(), to_string(Layout(wanted.layout.names())),
                               to_string(sizes(wanted.shape)), to_string(x.layout()), to_string(sizes(x.shape()))));
}

}  // namespace

Value to_matrix_stack(const AnyParameter& parameter, const Value& x) {
  const Dims extents = matrix_extents("as_matrices", parameter);
  require_dimensions("as_matrices", parameter, x, parameter.state().master_form());
  const MatchingForms forms = matching_forms(x.form(), extents);
  return reinterpret(reshard(x, forms.original.layout), forms.matrices);
}

Value from_matrix_stack(const AnyParameter& parameter, const Value& matrices) {
  const Form& master = parameter.state().master_form();
  const MatchingForms forms = matching_forms(master, matrix_extents("from_matrices", parameter));
  const Value ordered = rules::transpose(matrices.layout(), matrix_dims) ? transpose(matrices, matrix_dims) : matrices;
  require_dimensions("from_matrices", parameter, ordered, forms.matrices);
  // ZeRO-1 may split unevenly what the caller's tensor has as an even dimension.
  const Value lenient = reinterpret(ordered, forms.matrices.in(ordered.layout()));
  return reshard(reinterpret(reshard(lenient, forms.matrices.layout), forms.original), master.layout);
}

}  // namespace tessera::detail
