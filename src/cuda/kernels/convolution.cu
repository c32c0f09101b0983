// The causal depthwise convolution.

#include "cuda/kernels/reduce.cuh"

namespace tessera::detail::cuda {
namespace {

/// Positions count through the whole batch.
struct Convolution {
  std::int64_t length, channels, taps;
  Reals x;
  Floats by_tap;  ///< The weights as [taps, channels].
  Floats window;
  const std::int32_t* segments;

  /// `room` gets the weights.
  Convolution(const kernels::CausalConvolution& kernel, const Array& room, const Context& context)
      : length(kernel.x.shape[1]),
        channels(kernel.x.shape[2]),
        taps(kernel.weights.shape[1]),
        x(kernel.x),
        by_tap(room.view()),
        window(kernel.window ? Floats(*kernel.window) : Floats()),
        segments(kernel.segments ? kernel.segments->data<std::int32_t>() : nullptr) {
    run(kernels::Copy{kernel.weights.transposed(), room.view({taps, channels})}, context);
  }

  /// How many inputs reach a position, its own among them.
  __device__ __forceinline__ std::int64_t reach(std::int64_t position) const {
    const std::int64_t most = window.data != nullptr ? taps : std::min(taps, position % length + 1);
    if (segments == nullptr) return most;
    std::int64_t count = 1;
    while (count < most && segments[position - count] == segments[position]) ++count;
    return count;
  }

  __device__ __forceinline__ Pack weights(std::int64_t age, std::int64_t channel, int count) const {
    return by_tap.load((taps - 1 - age) * channels + channel, count);
  }

  /// The input `age` places before a position.
  __device__ __forceinline__ Pack input(std::int64_t position, std::int64_t age, std::int64_t channel,
                                        int count) const {
    const std::int64_t row = position / length, in_row = position - row * length - age;
    if (in_row >= 0) return x.load((position - age) * channels + channel, count);
    return window.load(((row + 1) * (taps - 1) + in_row) * channels + channel, count);
  }

  /// The result before the silu.
  __device__ __forceinline__ Pack sum(std::int64_t position, std::int64_t channel, int count) const {
    Pack total{};
    for (std::int64_t age = reach(position) - 1; age >= 0; --age) {
      const Pack values = input(position, age, channel, count), factors = weights(age, channel, count);
      total = tabulate([&](int i) { return fmaf(values[i], factors[i], total[i]); });
    }
    return total;
  }
};

}  // namespace

void run(const kernels::CausalConvolution& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  const Array weights = context.device.empty(DType::float32, kernel.weights.shape);
  const Convolution c(kernel, weights, context);
  const std::int64_t batch = kernel.x.shape[0];
  const Reals out = kernel.out;
  for_each_row_pack(context, batch * c.length, c.channels,
                    [=] __device__(std::int64_t position, std::int64_t channel, int count) {
                      out.store(position * c.channels + channel, count,
                                each(c.sum(position, channel, count), [](float sum) { return silu(sum); }));
                    });
  if (!kernel.window) return;
  // Each thread moves its own channels along, from the oldest on, so nothing is overwritten before it is read.
  for_each_row_pack(context, batch, c.channels, [=] __device__(std::int64_t row, std::int64_t channel, int count) {
    for (std::int64_t age = c.taps - 2; age >= 0; --age) {
      c.window.store(((row + 1) * (c.taps - 1) - 1 - age) * c.channels + channel, count,
                     c.input((row + 1) * c.length - 1, age, channel, count));
    }
  });
}

void run(const kernels::CausalConvolutionGradient& kernel, const Context& context) {
  Device& device = context.device;
  const Array weights = device.empty(DType::float32, kernel.forward.weights.shape);
  const Convolution c(kernel.forward, weights, context);
  const std::int64_t positions = kernel.forward.x.shape[0] * c.length;
  const Array room = device.empty(DType::float32, kernel.forward.x.shape);
  const Floats dsums = room.view();
  const Reals grad = kernel.grad, dx = kernel.dx;
  for_each_row_pack(
      context, positions, c.channels, [=] __device__(std::int64_t position, std::int64_t channel, int count) {
        const Pack sums = c.sum(position, channel, count), g = grad.load(position * c.channels + channel, count);
        dsums.store(position * c.channels + channel, count,
                    tabulate([&](int i) { return g[i] * silu_slope(sums[i]); }));
      });
  for_each_row_pack(context, positions, c.channels,
                    [=] __device__(std::int64_t position, std::int64_t channel, int count) {
                      Pack total{};
                      for (std::int64_t age = 0; position + age < positions && age < c.reach(position + age); ++age) {
                        const Pack terms = dsums.load((position + age) * c.channels + channel, count),
                                   factors = c.weights(age, channel, count);
                        total = tabulate([&](int i) { return fmaf(terms[i], factors[i], total[i]); });
                      }
                      dx.store(position * c.channels + channel, count, total);
                    });

  const auto weight_term = [=] __device__(std::int64_t tap, std::int64_t position, std::int64_t channel, int count) {
    const std::int64_t age = c.taps - 1 - tap;
    if (age >= c.reach(position)) return Pack{};
    const Pack terms = dsums.load(position * c.channels + channel, count),
               values = c.input(position, age, channel, count);
    return tabulate([&](int i) { return terms[i] * values[i]; });
  };
  const Array by_tap = device.empty(DType::float32, {c.taps, c.channels});
  reduce_down(context, {c.taps, positions, c.channels, positions}, Reduction::sum, weight_term, by_tap.view());
  run(kernels::Copy{by_tap.view().transposed(), kernel.dweights}, context);
}

}  // namespace tessera::detail::cuda
