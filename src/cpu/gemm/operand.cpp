#include "cpu/gemm/operand.hpp"

#include "runtime/kernel_checks.hpp"

namespace tessera::detail::cpu::gemm {

Operand Operand::of(const kernels::Matrix& matrix) {
  const View& values = matrix.values;
  require_matrix(values);
  const std::int64_t size = size_of(values.dtype);
  Operand operand{values.data(),           values.dtype, values.shape[0], values.shape[1], values.strides[0] * size,
                  values.strides[1] * size};
  if (operand.row_bytes != size && operand.column_bytes != size) {
    (operand.columns <= 1 || operand.rows == 0 ? operand.column_bytes : operand.row_bytes) = size;
  }
  if (matrix.scales) {
    // A block that spans the matrix is spelled `all`, so that the kernels see which way the scales vary.
    const ScaleBlock block{matrix.block.rows < operand.rows ? matrix.block.rows : ScaleBlock::all,
                           matrix.block.columns < operand.columns ? matrix.block.columns : ScaleBlock::all};
    operand.scales = {matrix.scales->data<float>(), matrix.scales->strides[0], matrix.scales->strides[1], block};
  }
  return operand;
}

}  // namespace tessera::detail::cpu::gemm
