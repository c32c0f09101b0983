#include "cpu/product/operand.hpp"

#include <fmt/core.h>

#include "tessera/runtime/error.hpp"

namespace tessera::detail::cpu::product {

Operand Operand::of(const kernels::Matrix& matrix) {
  const View& values = matrix.values;
  if (values.dtype == DType::float16 || values.dtype == DType::int32) {
    throw Error(fmt::format("a matrix must be float32, bfloat16, e4m3, e5m2 or int8, not {}", to_string(values.dtype)));
  }
  const std::int64_t size = size_of(values.dtype);
  Operand operand{values.data(),           values.dtype, values.shape[0], values.shape[1], values.strides[0] * size,
                  values.strides[1] * size};
  if (operand.row_bytes != size && operand.column_bytes != size) {
    // The stride along a single row or column is never used, so it may stand in for the unit stride.
    if (operand.columns <= 1 || operand.rows == 0) {
      operand.column_bytes = size;
    } else if (operand.rows == 1) {
      operand.row_bytes = size;
    } else {
      throw Error(fmt::format("a matrix needs a unit stride, but its strides are {}", to_string(values.strides)));
    }
  }
  if (matrix.scales) {
    // A block that spans the matrix is spelled `all`, so that the kernels see which way the scales vary.
    const ScaleBlock block{matrix.block.rows < operand.rows ? matrix.block.rows : ScaleBlock::all,
                           matrix.block.columns < operand.columns ? matrix.block.columns : ScaleBlock::all};
    operand.scales = {matrix.scales->data<float>(), matrix.scales->strides[0], matrix.scales->strides[1], block};
  }
  return operand;
}

}  // namespace tessera::detail::cpu::product
