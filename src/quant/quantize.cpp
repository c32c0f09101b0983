#include "quant/quantize.hpp"

#include "tensor/local.hpp"
#include "tensor/movement.hpp"

namespace tessera::detail {

Factor quantize(const Value& x, const Names& scaled, DType codes, const std::optional<Value>& multiplier) {
  const Layout& layout = x.layout();
  const Names kept = layout.names() & scaled;
  const Names spanned = layout.names() - scaled;
  if (multiplier && multiplier->layout().rank() < spanned.size()) {
    return quantize(zip(kernels::Binary::multiply, converted(x, DType::float32), *multiplier, x.form()), scaled, codes);
  }
  const bool per_row = layout.names() != (spanned | kept);
  const Names& rows = per_row ? kept : spanned;
  const Names& columns = per_row ? spanned : kept;
  const ScaleBlock block = per_row ? ScaleBlock::per_row() : ScaleBlock::per_column();

  const Value ordered = permuted(x, rows | columns);
  const std::int64_t height = local_count(x.form(), rows);
  const std::int64_t width = local_count(x.form(), columns);
  const Array elements = ordered.local();
  kernels::Matrix matrix{elements.view({height, width})};
  const Array factors = multiplier ? permuted(*multiplier, spanned).local() : Array();
  if (factors) {
    matrix.block = per_row ? ScaleBlock::per_column() : ScaleBlock::per_row();
    matrix.scales = factors.view(matrix.block.grid(height, width));
  }

  Device& device = x.device();
  const Array own_amax = device.empty(DType::float32, block.grid(height, width));
  device.run(kernels::AbsMax{matrix, block, own_amax.view()});
  const Array scales = x.rank().communicator().all_reduce(own_amax, layout.axes_of_all(spanned), Reduction::max).wait();
  device.run(kernels::ScalesFromAbsMax{scales.view(), scales.view(), codes});
  const Array quantized = device.empty(codes, {height, width});
  device.run(kernels::Quantize{matrix, {quantized.view(), scales.view(), block}});
  return {Value(ordered.form(), quantized), Value(x.form().in(layout.select(kept)), scales)};
}

}  // namespace tessera::detail
