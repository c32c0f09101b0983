#include "quant/quantize.hpp"

#include <algorithm>

#include "quant/scale_grid.hpp"
#include "runtime/fused_kernels.hpp"
#include "tensor/buckets.hpp"
#include "tensor/deferred.hpp"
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

Array measured(Device& device, const kernels::Matrix& x, const ScaleGrid& grid, Statistic statistic,
               bool across_ranks) {
  const Dims blocks = grid.local_block().grid(grid.matrices()[1], grid.matrices()[2]);
  const Array local = device.empty(DType::float32, {grid.matrices()[0], blocks[0], blocks[1]});
  device.run(kernels::BlockStatistic{x, grid.local_block(), local.view(), statistic});
  return grid.combine(local, statistic >= Statistic::sum_squares ? Reduction::sum : Reduction::max, across_ranks);
}

/// `amax` is that of each scale over all ranks, if it is known.
Ranges calibrate(Device& device, const kernels::Matrix& x, const ScaleGrid& grid, const Calibration& calibration,
                 bool movable, const Array& amax) {
  const auto measure = [&](Statistic statistic, bool across_ranks = true) {
    return amax ? amax : measured(device, x, grid, statistic, across_ranks);
  };
  if (calibration.is_static()) {
    // Saturation would hide an infinity. Zero times the amax is NaN exactly when the input is not finite.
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
  const Array counts = affine(device, measure(Statistic::count), 1, 0x1p-40F);  // Avoids 0 / 0.
  const Array rms = device.empty(DType::float32, squares.shape());
  device.run(kernels::Binary{kernels::BinaryOp::divide, squares.view(), counts.view(), squares.view()});
  device.run(kernels::Unary{kernels::UnaryOp::sqrt, squares.view(), rms.view()});
  return {affine(device, rms, calibration.factor)};
}

Array ids_along(const Form& form, const Names& dims) {
  const std::vector<std::int64_t> positions = global_positions(form, dims);
  const std::vector<std::int32_t> ids(positions.begin(), positions.end());
  return form.device().upload<std::int32_t>(ids, {std::ssize(ids)});
}

/// Whether this is the first of the ranks that hold the same elements, which alone counts them for the metrics.
bool is_first_replica(const Form& form) {
  const Mesh& mesh = form.rank->mesh();
  const Axes copies = mesh.axes_within_stage() - form.layout.splitting() - form.layout.unreduced();
  return mesh.index_in_group(form.rank->index(), copies) == 0;
}

/// Sets the other operand's scales as the multipliers of `x`, along the side that the two share.
void multiply_by(const Scales& other, const Tiling& tiling, kernels::Matrix& x) {
  const Tiling& theirs = other.tiling;
  const bool along_their_rows = theirs.block.rows != ScaleBlock::all;
  const bool along_rows = (along_their_rows ? theirs.rows : theirs.columns) == tiling.rows;
  const View factors = other.for_matrices(x.values.shape[0]);
  x.scales = along_rows == along_their_rows ? factors : factors.transposed();
  x.block = along_rows == along_their_rows ? theirs.block : theirs.transposed().block;
}

/// Quantizes a tensor for one request.
class Encoder {
 public:
  Encoder(const Form& form, const EncodingRequest& request)
      : form_(form),
        encoding_(request.encoding),
        use_(request.use),
        tiling_(encoding_.tiling.facing(form.layout.names())),
        grid_(form, tiling_, use_.movable),
        shape_(grid_.matrices()),
        // Scales per column are for a GEMM that sums down the columns, and tensor cores want K-major codes.
        transposed_(form.device().preferences().tensor_cores && !use_.movable && tiling_.block.columns == 1 &&
                    tiling_.block.rows > 1) {}

  const Dims& shape() const { return shape_; }

  /// Whether the fused `kernels::Encode` can serve the request from the elements as they are stored.
  bool takes_one_pass(bool alone) const {
    if (grid_.spans_matrices() && !(alone && suits_gpu_kernel())) return false;
    return encoding_.quantizer.calibration == Calibration() && encoding_.quantizer.type != DType::int8 &&
           !encoding_.marks_range && grid_.is_local() && tiling_.order() == form_.layout.names();
  }

  /// Whether a GPU has a kernel for this request's target.
  bool suits_gpu_kernel() const {
    return form_.device().preferences().gpu_fusions && gpu_encodes(shape_, grid_.local_block());
  }

  /// This request's target in `kernels::Encode`. With `in_gpu_kernel`, its scales may lie as cuBLASLt wants them.
  kernels::Encode::Target target(bool in_gpu_kernel) {
    const Dims blocks = grid_.local_block().grid(shape_[1], shape_[2]);
    factors_ = form_.device().empty(DType::float32, {grid_.spans_matrices() ? 1 : shape_[0], blocks[0], blocks[1]});
    const kernels::Matrix source = multiplied(View::of(nullptr, DType::float32, shape_));
    const bool column_major = in_gpu_kernel && !use_.movable && grid_.local_block().rows == 1;
    return {make_codes(column_major), source.scales, source.block, encoding_.power_of_two, counts()};
  }

  /// The ranks that must share an amax for the scales. It is empty if they need none, or other statistics.
  Axes amax_axes() const {
    const Calibration& calibration = encoding_.quantizer.calibration;
    const bool needs_amax = calibration.is_static() || calibration.method == Calibration::Method::absmax;
    return needs_amax ? form_.rank->mesh().active_axes() & grid_.spanned() : Axes();
  }

  Array own_amax(const Value& x) const {
    const Array elements = permuted(x, tiling_.order()).local();
    return measured(x.device(), multiplied(elements.view(shape_)), grid_, Statistic::abs_max, /*across_ranks=*/false);
  }

  /// The unfused path: the statistics, their reduction over ranks unless `amax` has that, and then the codes.
  void run_in_passes(const Value& x, const Array& amax = {}) {
    Device& device = x.device();
    const Quantizer& quantizer = encoding_.quantizer;
    const Array elements = permuted(x, tiling_.order()).local();
    const kernels::Matrix source = multiplied(elements.view(shape_));
    const Ranges ranges = calibrate(device, source, grid_, quantizer.calibration, use_.movable, amax);
    largest_ = ranges.largest;
    factors_ = device.empty(DType::float32, ranges.high.shape());
    if (ranges.low) zero_points_ = device.empty(DType::float32, ranges.high.shape());
    device.run(kernels::ScalesFromRange{ranges.high.view(), factors_.view(), quantizer.type, encoding_.power_of_two,
                                        view_if_any(ranges.low), view_if_any(zero_points_)});

    kernels::Quantize rounding{source, make_codes(), counts()};
    rounding.symmetric = quantizer.symmetric;
    if (zero_points_) rounding.zero_points = stacked(scales_.zero_points, shape_[0]);
    const Array row_ids = use_.noise ? ids_along(form_, tiling_.batch | tiling_.rows) : Array();
    const Array column_ids = use_.noise ? ids_along(form_, tiling_.columns) : Array();
    if (use_.noise) rounding.noise = {*use_.noise, row_ids.view(), column_ids.view()};
    device.run(rounding);
    if (encoding_.marks_range) mark_range(source.values, ranges);
  }

  Encoded result() const {
    const Names order = transposed_ ? tiling_.transposed().order() : tiling_.order();
    const Value values(form_.in(form_.layout.select(order).with_marks_of(form_.layout)), codes_);
    Encoded encoded{.operand = {values, scales_}, .mask = mask_, .largest = largest_};
    if (!use_.movable) return encoded;
    const Form form = scales_form(form_, tiling_);
    encoded.codes = {permuted(values, form_.layout.names()), {form, factors_}, tiling_};
    if (zero_points_) encoded.codes->zero_points = Value(form, zero_points_);
    return encoded;
  }

 private:
  kernels::Matrix multiplied(const View& x) const {
    kernels::Matrix matrix{x};
    if (use_.multiplier != nullptr) multiply_by(*use_.multiplier, tiling_, matrix);
    return matrix;
  }

  std::optional<View> counts() const { return is_first_replica(form_) ? view_if_any(use_.counts) : std::nullopt; }

  /// Allocates the codes, and returns them with the scales of the local blocks.
  kernels::Matrix make_codes(bool column_major_scales = false) {
    scales_ = {grid_.spread(factors_), zero_points_ ? grid_.spread(zero_points_) : Array(), tiling_};
    scales_.tiling.block = grid_.local_block();
    if (column_major_scales) {
      const Dims grid = scales_.factors.shape();
      scales_.factors = scales_.factors.reshaped({grid[0], grid[2], grid[1]});
      scales_.column_major = true;
    }
    codes_ =
        form_.device().empty(encoding_.quantizer.type, transposed_ ? Dims{shape_[0], shape_[2], shape_[1]} : shape_);
    return {transposed_ ? codes_.view().transposed() : codes_.view(), scales_.for_matrices(shape_[0]),
            grid_.local_block()};
  }

  void mark_range(const View& x, const Ranges& ranges) {
    const Array high = grid_.spread(ranges.high);
    const Array low = ranges.low ? grid_.spread(ranges.low) : high;
    const Array marks = form_.device().empty(DType::int8, {shape_[0], shape_[1], (shape_[2] + 7) / 8});
    form_.device().run(
        kernels::MarkRange{x, stacked(low, shape_[0]), stacked(high, shape_[0]), grid_.local_block(), marks.view()});
    mask_ = {marks, tiling_};
  }

  const Form& form_;
  const Encoding& encoding_;
  const EncodingUse& use_;
  Tiling tiling_;
  ScaleGrid grid_;
  Dims shape_;
  bool transposed_;
  Array factors_, zero_points_;  // In the combined grid.
  Scales scales_;
  Array codes_, largest_;
  std::optional<RangeMask> mask_;
};

void run_in_one_pass(const Value& x, std::span<Encoder* const> encoders) {
  const bool in_gpu_kernel = std::ranges::all_of(encoders, &Encoder::suits_gpu_kernel);
  const Value source = x.is_lazy() ? Value(x.form(), x.local()) : x;
  kernels::Encode kernel = encode_reading(source, encoders[0]->shape(), in_gpu_kernel);
  for (Encoder* encoder : encoders) kernel.targets.push_back(encoder->target(in_gpu_kernel));
  x.device().run(kernel);
}

std::vector<Encoded> results_of(const std::vector<Encoder>& encoders) {
  std::vector<Encoded> results;
  results.reserve(encoders.size());
  for (const Encoder& encoder : encoders) results.push_back(encoder.result());
  return results;
}

}  // namespace

Value RangeMask::apply(const Value& x) const {
  const Value ordered = permuted(x, tiling.order());
  const Dims& shape = marks.shape();
  x.device().run(kernels::KeepMarked{
      marks.view(), ordered.local().view({shape[0], shape[1], local_count(x.form(), tiling.columns)})});
  return permuted(ordered, x.layout().names());
}

std::vector<Encoded> encode(const Value& x, std::span<const EncodingRequest> requests) {
  std::vector<Encoder> encoders;
  encoders.reserve(requests.size());
  std::vector<Encoder*> together;
  for (const EncodingRequest& request : requests) {
    Encoder& encoder = encoders.emplace_back(x.form(), request);
    const bool joins = together.empty() || (together.size() == 1 && together[0]->shape() == encoder.shape());
    if (joins && encoder.takes_one_pass(requests.size() == 1)) {
      together.push_back(&encoder);
    } else {
      encoder.run_in_passes(x);
    }
  }
  if (!together.empty()) run_in_one_pass(x, together);
  return results_of(encoders);
}

std::vector<Encoded> encode_each(std::span<const Value> xs, std::span<const EncodingRequest> requests) {
  std::vector<Encoder> encoders;
  encoders.reserve(xs.size());
  std::vector<Axes> groups;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    Encoder* const encoder = &encoders.emplace_back(xs[i].form(), requests[i]);
    const Axes axes = encoder->amax_axes();
    if (axes.empty())
      encoder->takes_one_pass(true) ? run_in_one_pass(xs[i], {&encoder, 1}) : encoder->run_in_passes(xs[i]);
    if (!axes.empty() && std::ranges::count(groups, axes) == 0) groups.push_back(axes);
  }
  for (const Axes& axes : groups) {
    std::vector<std::size_t> members;
    std::vector<Array> own;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (encoders[i].amax_axes() != axes) continue;
      members.push_back(i);
      own.push_back(encoders[i].own_amax(xs[i]));
    }
    const std::vector<Arrival> amax = start_all_reduces(xs[0].rank(), std::move(own), axes, Reduction::max);
    for (std::size_t i = 0; i < members.size(); ++i) encoders[members[i]].run_in_passes(xs[members[i]], amax[i]());
  }
  return results_of(encoders);
}

std::array<std::vector<Encoded>, 2> encode_pair(const std::array<Value, 2>& xs,
                                                const std::array<std::vector<EncodingRequest>, 2>& requests) {
  std::array<std::vector<Encoder>, 2> encoders;
  const auto* both = swiglu_gradients(xs[0], xs[1]);
  bool in_one_pass = both != nullptr && xs[0].dtype() == xs[1].dtype() && !requests[0].empty() && !requests[1].empty();
  for (std::size_t i = 0; in_one_pass && i < 2; ++i) {
    for (const EncodingRequest& request : requests[i]) {
      const Encoder& encoder = encoders[i].emplace_back(xs[i].form(), request);
      in_one_pass = in_one_pass && encoder.takes_one_pass(false) && encoder.suits_gpu_kernel() &&
                    encoder.shape() == encoders[0][0].shape();
    }
  }
  if (!in_one_pass) return {encode(xs[0], requests[0]), encode(xs[1], requests[1])};

  const Dims& shape = encoders[0][0].shape();
  kernels::Encode kernel{.x = both->gate.view(shape), .up = both->up.view(shape), .grad = both->grad.view(shape)};
  for (Encoder& encoder : encoders[0]) kernel.targets.push_back(encoder.target(true));
  for (Encoder& encoder : encoders[1]) kernel.up_targets.push_back(encoder.target(true));
  xs[0].device().run(kernel);
  return {results_of(encoders[0]), results_of(encoders[1])};
}

Encoded encode(const Value& x, const Encoding& encoding, const EncodingUse& use) {
  const EncodingRequest request{encoding, use};
  return encode(x, {&request, 1})[0];
}

GemmOperand as_operand(const Codes& codes) {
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
  Codes codes = encode(x, Encoding{quantizer, tiling}, {.movable = true}).codes.value();
  if (codes.tiling == tiling) return codes;
  const Names order = scales_form(x.form(), tiling).layout.names();
  if (codes.zero_points) codes.zero_points = permuted(*codes.zero_points, order);
  return {codes.values, permuted(codes.scales, order), tiling, codes.zero_points};
}

Value decode(const Codes& codes, DType dtype) { return dequantized(as_operand(codes), dtype); }

Codes moved(const Codes& codes, const Layout& to) {
  const Layout scales = scales_form(codes.values.form().in(to), codes.tiling).layout;
  return {moved(codes.values, to), moved(codes.scales, scales), codes.tiling,
          codes.zero_points ? std::optional(moved(*codes.zero_points, scales)) : std::nullopt};
}

}  // namespace tessera::detail
