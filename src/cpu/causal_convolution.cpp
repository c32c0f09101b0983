// The causal depthwise convolution. A task takes some channels of one row of the batch through all its positions.

#include <algorithm>

#include "cpu/float_runs.hpp"
#include "cpu/kernels.hpp"
#include "cpu/padded_rows.hpp"
#include "cpu/row_math.hpp"
#include "cpu/tile_math.hpp"

namespace tessera::detail::cpu {
namespace {

/// Few enough channels that the taps and the inputs under them stay in the first-level cache.
constexpr std::int64_t strip_channels = 256;

class ConvolutionStrip {
 public:
  static std::int64_t count(const kernels::CausalConvolution& kernel) {
    return kernel.x.shape[0] * ceil_div(kernel.x.shape[2], strip_channels);
  }
  static std::int64_t scratch_floats(const kernels::CausalConvolution& kernel) {
    return (2 * kernel.weights.shape[1] + 2) * strip_channels;
  }

  ConvolutionStrip(const kernels::CausalConvolution& kernel, std::int64_t index, ScratchCursor& scratch)
      : length(kernel.x.shape[1]),
        channels(kernel.x.shape[2]),
        taps(kernel.weights.shape[1]),
        row(index / ceil_div(channels, strip_channels)),
        first(index % ceil_div(channels, strip_channels) * strip_channels),
        width(std::min(strip_channels, channels - first)),
        kernel_(kernel),
        math_(row_math()),
        weights_(scratch.take(taps, strip_channels)),
        input_(scratch.take(1, strip_channels).data),
        sum_(scratch.take(1, strip_channels).data) {
    const float* by_channel =
        read_floats(kernel.weights, first * taps, width * taps, scratch.take(taps, strip_channels).data);
    tile_math().transpose(by_channel, taps, weights_.data, weights_.stride, width, taps);
  }

  const std::int64_t length, channels, taps;
  const std::int64_t row, first, width;

  /// Where the strip's part of a position starts in a view that is laid out like `x`.
  std::int64_t offset(std::int64_t position) const { return (row * length + position) * channels + first; }
  /// The weights of the input `age` positions back.
  const float* weights(std::int64_t age) const { return weights_.row(taps - 1 - age); }

  /// It lasts until the next call. Negative positions are in the window.
  const float* input(std::int64_t position) const {
    return position < 0 ? window(position) : read_floats(kernel_.x, offset(position), width, input_);
  }

  /// How many inputs reach a position, its own among them.
  std::int64_t reach(std::int64_t position) const {
    const std::int64_t most = kernel_.window ? taps : std::min(taps, position + 1);
    if (!kernel_.segments) return most;
    const std::int32_t* segment = kernel_.segments->data<std::int32_t>() + row * length + position;
    std::int64_t count = 1;
    while (count < most && segment[-count] == segment[0]) ++count;
    return count;
  }

  /// The result before the silu.
  float* sum(std::int64_t position) const {
    math_.zip(kernels::BinaryOp::multiply, input(position), weights(0), sum_, width);
    for (std::int64_t age = reach(position) - 1; age > 0; --age)
      math_.add_products(input(position - age), weights(age), sum_, width);
    return sum_;
  }

  void advance_window() const {
    for (std::int64_t position = 1 - taps; position < 0; ++position)
      std::copy_n(input(position + length), width, window(position));
  }

 private:
  float* window(std::int64_t position) const {
    return kernel_.window.value().data<float>() + ((row + 1) * (taps - 1) + position) * channels + first;
  }

  const kernels::CausalConvolution& kernel_;
  const RowMath& math_;
  PaddedRows weights_;
  float *input_, *sum_;
};

}  // namespace

void run(const kernels::CausalConvolution& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  const RowMath& math = row_math();
  const ThreadScratch scratch(context, ConvolutionStrip::scratch_floats(kernel));
  const std::int64_t cost = kernel.x.shape[1] * kernel.weights.shape[1] * strip_channels;
  for_each_item(context, ConvolutionStrip::count(kernel), cost, [&](std::int64_t index, int thread) {
    ScratchCursor cursor(scratch.of(thread));
    const ConvolutionStrip strip(kernel, index, cursor);
    for (std::int64_t position = 0; position < strip.length; ++position) {
      float* sum = strip.sum(position);
      float* out = place_for_floats(kernel.out, strip.offset(position), sum);
      math.map(kernels::UnaryOp::silu, sum, out, strip.width);
      write_floats(kernel.out, strip.offset(position), strip.width, out);
    }
    if (kernel.window) strip.advance_window();
  });
}

void run(const kernels::CausalConvolutionGradient& kernel, const Context& context) {
  const RowMath& math = row_math();
  const kernels::CausalConvolution& forward = kernel.forward;
  const std::int64_t taps = forward.weights.shape[1], weight_count = forward.weights.size();
  const ThreadScratch scratch(context, ConvolutionStrip::scratch_floats(forward) + (2 * taps + 1) * strip_channels);

  // Each row of the batch has its own term of dweights, and the terms are added in a fixed order.
  const Dims terms_shape{1, forward.x.shape[0], weight_count};
  const auto terms = context.scratch<float>(element_count(terms_shape));
  const std::int64_t cost = forward.x.shape[1] * taps * strip_channels;
  for_each_item(context, ConvolutionStrip::count(forward), cost, [&](std::int64_t index, int thread) {
    ScratchCursor cursor(scratch.of(thread));
    const ConvolutionStrip strip(forward, index, cursor);
    const PaddedRows dweights = cursor.take(taps, strip_channels);
    const PaddedRows pending = cursor.take(taps, strip_channels);  // A ring of the unfinished rows of dx.
    float* buffer = cursor.take(1, strip_channels).data;
    std::fill(dweights.data, buffer, 0.0F);
    for (std::int64_t position = strip.length; position-- > 0;) {
      float* dsum = strip.sum(position);
      const float* grad = read_floats(kernel.grad, strip.offset(position), strip.width, buffer);
      math.map_gradient(kernels::UnaryOp::silu, dsum, grad, dsum, strip.width);
      for (std::int64_t age = strip.reach(position); age-- > 0;) {
        math.add_products(dsum, strip.input(position - age), dweights.row(taps - 1 - age), strip.width);
        math.add_products(dsum, strip.weights(age), pending.row((position - age) % taps), strip.width);
      }
      write_floats(kernel.dx, strip.offset(position), strip.width, pending.row(position % taps));
      std::fill_n(pending.row(position % taps), strip.width, 0.0F);
    }
    tile_math().transpose(dweights.data, dweights.stride, terms.get() + strip.row * weight_count + strip.first * taps,
                          taps, taps, strip.width);
  });
  run(kernels::Reduce{Reduction::sum, View::of(terms.get(), DType::float32, terms_shape),
                      kernel.dweights.reshaped({1, weight_count})},
      context);
}

}  // namespace tessera::detail::cpu
