#include "quant/quantize.hpp"

#include "quant/scale_grid.hpp"
#include "tensor/local.hpp"
#include "tensor/movement.hpp"

namespace tessera::detail {
namespace {

using kernels::Statistic;

/// `[-low, high]` for each entry of a combined grid. A symmetric range has no `low`.
struct Ranges {
  Array high, low{};
  Array largest{};
};

Array affine(Device& device, const Array& x, float factor, float shift = 0) {
  if (factor == 1 && shift == 0) return x;
  Array out = device.empty(DType::float32, x.shape());
  device.run(kernels::Affine{x.view(), out.view(), factor, shift});
  return out;
}

Ranges calibrate(Device& device, const kernels::Matrix& x, const ScaleGrid& grid, const Calibration& calibration,
                 bool movable) {
  const auto measure = [&](Statistic statistic, bool across_ranks = true) {
    const Dims blocks = grid.local_block().grid(grid.matrices()[1], grid.matrices()[2]);
    const Array local = device.empty(DType::float32, {grid.matrices()[0], blocks[0], blocks[1]});
    device.run(kernels::BlockStatistic{x, grid.local_block(), local.view(), statistic});
    return grid.combine(local, statistic >= Statistic::sum_squares ? Reduction::sum : Reduction::max, across_ranks);
  };
  if (calibration.is_static()) {
    // Saturation would pass off an infinity as a number. Zero times the largest magnitude is NaN just if there is one.
    const Array largest = measure(Statistic::abs_max, movable);
    return {affine(device, largest, 0, calibration.high),
            calibration.asymmetric() ? affine(device, largest, 0, -calibration.low) : Array(), largest};
  }
  if (calibration.method == Calibration::Method::minmax) {
    return {affine(device, measure(Statistic::above_zero), calibration.factor),
            affine(device, measure(Statistic::below_zero), calibration.factor)};
  }
  if (calibration.method == Calibration::Method::absmax)
    return {affine(device, measure(Statistic::abs_max), calibration.factor)};
  const Array squares = measure(Statistic::sum_squares);
  const Array counts = affine(device, measure(Statistic::count), 1, 0x1p-40F);  // Only a count of 0 changes.
  const Array rms = device.empty(DType::float32, squares.shape());
  device.run(kernels::Zip{kernels::Binary::divide, squares.view(), counts.view(), squares.view()});
  device.run(kernels::Map{kernels::Unary::sqrt, squares.view(), rms.view()});
  return {affine(device, rms, calibration.factor)};
}

Array ids_along(const Form& form, const Names& dims) {
  const std::vector<std::int64_t> positions = global_positions(form, dims);
  const std::vector<std::int32_t> ids(positions.begin(), positions.end());
  return form.device().upload<std::int32_t>(ids, {std::ssize(ids)});
}

/// Of the ranks that hold the same elements, one counts them.
bool is_first_replica(const Form& form) {
  const Mesh& mesh = form.rank->mesh();
  const Axes copies = mesh.active_axes() - form.layout.splitting() - form.layout.unreduced();
  return mesh.index_in_group(form.rank->index(), copies) == 0;
}

/// The scales of the other operand, along the side that this value shares with it.
void multiply_by(const Scales& other, const Tiling& tiling, kernels::Matrix& x) {
  const Tiling& theirs = other.tiling;
  const bool along_their_rows = theirs.block.rows != ScaleBlock::all;
  const bool along_rows = (along_their_rows ? theirs.rows : theirs.columns) == tiling.rows;
  const View factors = stacked(other.factors, x.values.shape[0]);
  x.scales = along_rows == along_their_rows ? factors : factors.transposed();
  x.block = along_rows == along_their_rows ? theirs.block : theirs.transposed().block;
}

}  // namespace

Value RangeMask::apply(const Value& x) const {
  const Value ordered = permuted(x, tiling.order());
  const Dims& shape = marks.shape();
  x.device().run(kernels::KeepMarked{
      marks.view(), ordered.local().view({shape[0], shape[1], local_count(x.form(), tiling.columns)})});
  return permuted(ordered, x.layout().names());
}

Encoded encode(const Value& x, const Encoding& encoding, const EncodingUse& use) {
  Device& device = x.device();
  const Quantizer& quantizer = encoding.quantizer;
  Tiling tiling = encoding.tiling.facing(x.layout().names());
  const ScaleGrid grid(x.form(), tiling, use.movable);
  const Dims& shape = grid.matrices();
  const Value ordered = permuted(x, tiling.order());
  const Array elements = ordered.local();
  kernels::Matrix matrix{elements.view(shape)};
  if (use.multiplier != nullptr) multiply_by(*use.multiplier, tiling, matrix);

  const Ranges ranges = calibrate(device, matrix, grid, quantizer.calibration, use.movable);
  const auto optional_view = [](const Array& array) { return array ? std::optional(array.view()) : std::nullopt; };
  const Array factors = device.empty(DType::float32, ranges.high.shape());
  const Array zero_points = ranges.low ? device.empty(DType::float32, ranges.high.shape()) : Array();
  device.run(kernels::ScalesFromRange{ranges.high.view(), factors.view(), quantizer.type, encoding.power_of_two,
                                      optional_view(ranges.low), optional_view(zero_points)});
  Scales scales{grid.spread(factors), zero_points ? grid.spread(zero_points) : Array(), tiling};
  scales.tiling.block = grid.local_block();

  // Scales that run down the columns are for a product that sums down them.
  const bool turned =
      device.preferences().tensor_cores && !use.movable && tiling.block.columns == 1 && tiling.block.rows > 1;
  const Array codes = device.empty(quantizer.type, turned ? Dims{shape[0], shape[2], shape[1]} : shape);
  kernels::Quantize rounding{
      matrix,
      {turned ? codes.view().transposed() : codes.view(), stacked(scales.factors, shape[0]), grid.local_block()}};
  if (is_first_replica(x.form())) rounding.counts = optional_view(use.counts);
  rounding.symmetric = quantizer.symmetric;
  if (zero_points) rounding.zero_points = stacked(scales.zero_points, shape[0]);
  const Array row_ids = use.noise ? ids_along(x.form(), tiling.batch | tiling.rows) : Array();
  const Array column_ids = use.noise ? ids_along(x.form(), tiling.columns) : Array();
  if (use.noise) rounding.noise = {*use.noise, row_ids.view(), column_ids.view()};
  device.run(rounding);

  const Form stored =
      turned ? x.form().in(x.layout().select(tiling.transposed().order()).with_marks_of(x.layout())) : ordered.form();
  Encoded encoded{.factor = {Value(stored, codes), scales}, .largest = ranges.largest};
  if (use.movable) {
    const Form form = scales_form(x.form(), tiling);
    encoded.codes = {permuted(encoded.factor.values, x.layout().names()), {form, factors}, tiling};
    if (zero_points) encoded.codes->zero_points = Value(form, zero_points);
  }
  if (encoding.marks_range) {
    const Array high = grid.spread(ranges.high);
    const Array low = ranges.low ? grid.spread(ranges.low) : high;
    const Array marks = device.empty(DType::int8, {shape[0], shape[1], (shape[2] + 7) / 8});
    device.run(kernels::MarkRange{matrix.values, stacked(low, shape[0]), stacked(high, shape[0]), grid.local_block(),
                                  marks.view()});
    encoded.mask = {marks, tiling};
  }
  return encoded;
}

Factor as_factor(const Codes& codes) {
  const ScaleGrid grid(codes.values.form(), codes.tiling, true);
  Scales scales{grid.spread(codes.scales.local()),
                codes.zero_points ? grid.spread(codes.zero_points->local()) : Array(), codes.tiling};
  scales.tiling.block = grid.local_block();
  return {codes.values, scales};
}

Codes encode(const Value& x, const Tiling& tiling, const Quantizer& quantizer) {
  quantizer.calibration.check(quantizer.type);
  if (quantizer.calibration.method == Calibration::Method::delayed) {
    throw InputError(
        "quantize: the calibration 'delayed' needs the history of a product. Use 'fixed' for a known range.");
  }
  Codes codes = encode(x, {quantizer, tiling}, {.movable = true}).codes.value();
  if (codes.tiling == tiling) return codes;
  const Names order = scales_form(x.form(), tiling).layout.names();
  if (codes.zero_points) codes.zero_points = permuted(*codes.zero_points, order);
  return {codes.values, permuted(codes.scales, order), tiling, codes.zero_points};
}

Value decode(const Codes& codes, DType dtype) { return dequantized(as_factor(codes), dtype); }

Codes moved(const Codes& codes, const Layout& to) {
  const Layout scales = scales_form(codes.values.form().in(to), codes.tiling).layout;
  return {moved(codes.values, to), moved(codes.scales, scales), codes.tiling,
          codes.zero_points ? std::optional(moved(*codes.zero_points, scales)) : std::nullopt};
}

}  // namespace tessera::detail
