#pragma once
// A parameter as the matrices that Hugging Face's layout has, for optimizers such as Muon and Shampoo.

#include "tessera/parameter/parameter.hpp"

namespace tessera {
namespace detail {

Value to_matrix_stack(const AnyParameter& parameter, const Value& x);
Value from_matrix_stack(const AnyParameter& parameter, const Value& matrices);

}  // namespace detail

/// `x`, which has the parameter's dimensions, with the dimensions `stack rows columns`. `stack` has a matrix for each
/// expert, or else just one. The rows and columns are those of the parameter's `saved_shape`: `[out, in]` for a linear
/// layer.
///
/// It gathers only the axes that cannot split the matrices. Throws `InputError` for a parameter that is no matrix.
template <Real T>
ShardedTensor<T, Auto> as_matrices(const AnyParameter& parameter, const ShardedTensor<T, Auto>& x) {
  return {detail::trusted, detail::to_matrix_stack(parameter, x.untyped())};
}

/// The inverse of `as_matrices`, from any layout and order of the three dimensions. The result lies as
/// `parameter.value()` does.
template <Real T>
ShardedTensor<T, Auto> from_matrices(const AnyParameter& parameter, const ShardedTensor<T, Auto>& matrices) {
  return {detail::trusted, detail::from_matrix_stack(parameter, matrices.untyped())};
}

}  // namespace tessera
