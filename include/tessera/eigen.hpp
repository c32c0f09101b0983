#pragma once
// Eigen views of a shard on the CPU, for users' own operations. Only programs that include this need Eigen.

#include <Eigen/Core>
#include <type_traits>

#include "tessera/tensor/custom.hpp"

namespace tessera {

/// The shard's own elements as a row-major matrix: its last dimension is the columns, and all others are the rows.
template <class T>
  requires std::same_as<std::remove_const_t<T>, float>
auto as_matrix(const Shard<T>& shard) {
  using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Dims leading = shard.box.extents;
  const Eigen::Index columns = leading.empty() ? 1 : std::exchange(leading.back(), 1);
  return Eigen::Map<std::conditional_t<std::is_const_v<T>, const Matrix, Matrix>>(shard.elements.data(),
                                                                                  element_count(leading), columns);
}

}  // namespace tessera
