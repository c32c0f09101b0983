// RMSNorm, alone or in one pass with the residual sum before it or the RoPE after it.

#include "cuda/kernels/angles.cuh"

namespace tessera::detail::cuda {
namespace {

/// The bound on the terms of a scale's gradient that are kept apart, so that they stay in the caches.
constexpr std::int64_t most_partial_sums = 1 << 21;

/// How RoPE turns one pack of each head of a token. Its pairs fill whole packs.
struct PackTurn {
  Pack cosines, sines;
  int column, partner;  ///< They are equal past the last pair.

  __device__ __forceinline__ PackTurn(const Angles& angles, std::int64_t token, int own, int pairs)
      : column(own),
        partner(own < pairs       ? own + pairs
                : own < 2 * pairs ? own - pairs
                                  : own) {
    angles.find(token, partner == own ? 0 : std::min(own, partner), partner == own ? 0 : pack_size, cosines, sines);
    if (own < partner) sines = each(sines, [](float sine) { return -sine; });
  }

  /// `load(column)` gives a pack of the head.
  template <class Load>
  __device__ __forceinline__ Pack operator()(const Load& load) const {
    const Pack own = load(column);
    if (partner == column) return own;
    const Pack other = load(partner);
    return tabulate([&](int i) { return own[i] * cosines[i] + other[i] * sines[i]; });
  }
};

__device__ __forceinline__ Pack squared(const Pack& x) {
  return each(x, [](float value) { return value * value; });
}

/// How many elements of a pack at `column` a head has, which may be none.
__device__ __forceinline__ int count_in_head(int column, int width) { return std::max(0, pack_count(column, width)); }

// In this and its gradient a team takes whole tokens, and each member one pack of every head.
void norm_and_rotate(const kernels::RmsNorm& kernel, const kernels::Rope& rope, const Context& context) {
  const std::int64_t heads = rope.x.shape[2];
  const int width = static_cast<int>(rope.x.shape[3]), pairs = static_cast<int>(rope.frequencies.size());
  const Reals x = kernel.x, scale = kernel.scale, out = kernel.out;
  const Floats inverse_rms = kernel.inverse_rms;
  const Angles angles(rope);
  const float epsilon = kernel.epsilon;
  for_each_team(context, kernel.x.shape[0] / heads, width, [=] __device__(std::int64_t token, const Team& team) {
    const PackTurn turn(angles, token, team.member * pack_size, pairs);
    const int count = count_in_head(turn.column, width);
    for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
      const float squares = team.reduce(fold(squared(x.load(row * width + turn.column, count)), Plus()), Plus());
      const float factor = 1 / sqrtf(squares / static_cast<float>(width) + epsilon);
      if (team.member == 0) inverse_rms[row] = factor;
      out.store(row * width + turn.column, count, turn([&](int column) {
                  const Pack values = x.load(row * width + column, count), scales = scale.load(column, count);
                  return tabulate([&](int i) { return values[i] * factor * scales[i]; });
                }));
    }
  });
}

/// Returns the terms of the scale's gradient, a line for each team.
Array rotate_and_differentiate(const kernels::RmsNormGradient& kernel, const kernels::Rope& rope,
                               const Context& context) {
  const std::int64_t heads = rope.x.shape[2], tokens = kernel.x.shape[0] / heads;
  const int width = static_cast<int>(rope.x.shape[3]), pairs = static_cast<int>(rope.frequencies.size());
  const std::int64_t height = ceil_div(tokens * width, most_partial_sums / 2), lines = ceil_div(tokens, height);
  Array room = context.device.empty(DType::float32, {1, lines, width});
  const Reals x = kernel.x, scale = kernel.scale, grad = kernel.grad, dx = kernel.dx;
  const Floats inverse_rms = kernel.inverse_rms, partial = room.view();
  const Angles angles(rope);
  for_each_team(context, lines, width, [=] __device__(std::int64_t line, const Team& team) {
    const int own = team.member * pack_size, count = count_in_head(own, width);
    Pack terms{};
    for (std::int64_t token = line * height; token < std::min(tokens, (line + 1) * height); ++token) {
      const PackTurn turn(angles, token, own, pairs);
      for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
        const float factor = inverse_rms[row];
        const Pack g = turn([&](int column) { return grad.load(row * width + column, count); });
        const Pack units = each(x.load(row * width + own, count), [=](float value) { return value * factor; });
        const Pack scales = scale.load(own, count), scaled = tabulate([&](int i) { return g[i] * scales[i]; });
        const float along_x = team.reduce(fold(tabulate([&](int i) { return scaled[i] * units[i]; }), Plus()), Plus()) /
                              static_cast<float>(width);
        terms = tabulate([&](int i) { return fmaf(g[i], units[i], terms[i]); });
        dx.store(row * width + own, count,
                 tabulate([&](int i) { return fmaf(-units[i], along_x, scaled[i]) * factor; }));
      }
    }
    partial.store(line * width + own, count, terms);
  });
  return room;
}

/// The same without RoPE. A team takes a run of rows.
Array differentiate(const kernels::RmsNormGradient& kernel, const Context& context) {
  const std::int64_t rows = kernel.x.shape[0], width = kernel.x.shape[1];
  const std::int64_t height = std::max<std::int64_t>(4, ceil_div(rows * width, most_partial_sums));
  const std::int64_t lines = ceil_div(rows, height);
  Array room = context.device.empty(DType::float32, {1, lines, width});
  const Reals x = kernel.x, scale = kernel.scale, grad = kernel.grad, dx = kernel.dx;
  const Reals addend = kernel.addend ? Reals(*kernel.addend) : Reals();
  const Floats inverse_rms = kernel.inverse_rms, partial = room.view();
  const double per_element = 1 / static_cast<double>(width);
  for_each_team(context, lines, width, [=] __device__(std::int64_t line, const Team& team) {
    for (std::int64_t row = line * height; row < std::min(rows, (line + 1) * height); ++row) {
      const double alignment = team.sum(width, [&](std::int64_t column, int count) {
        const Pack g = grad.load(row * width + column, count), values = x.load(row * width + column, count);
        const Pack scales = scale.load(column, count);
        return tabulate([&](int i) { return g[i] * scales[i] * values[i]; });
      });
      const float factor = inverse_rms[row];
      const auto along_x = static_cast<float>(alignment * factor * per_element);
      team.for_each_pack(width, [&](std::int64_t column, int count) {
        const Pack g = grad.load(row * width + column, count), scales = scale.load(column, count);
        const Pack units = each(x.load(row * width + column, count), [=](float value) { return value * factor; });
        const Pack before = row > line * height ? partial.load(line * width + column, count) : Pack{};
        partial.store(line * width + column, count, tabulate([&](int i) { return fmaf(g[i], units[i], before[i]); }));
        const Pack rest = addend.wide.data != nullptr ? addend.load(row * width + column, count) : Pack{};
        dx.store(row * width + column, count,
                 tabulate([&](int i) { return fmaf(fmaf(-units[i], along_x, g[i] * scales[i]), factor, rest[i]); }));
      });
    }
  });
  return room;
}

}  // namespace

void run(const kernels::RmsNorm& kernel, const Context& context) {
  if (kernel.rope) return norm_and_rotate(kernel, *kernel.rope, context);
  const std::int64_t width = kernel.x.shape[1];
  const Reals x = kernel.x, scale = kernel.scale, out = kernel.out;
  const Reals a = kernel.sum ? Reals(kernel.sum->a) : Reals(), b = kernel.sum ? Reals(kernel.sum->b) : Reals();
  const bool adds = kernel.sum.has_value(), only_statistics = kernel.only_statistics;
  const Floats inverse_rms = kernel.inverse_rms;
  const double per_element = 1 / static_cast<double>(std::max<std::int64_t>(width, 1));
  const float epsilon = kernel.epsilon;
  for_each_team(context, kernel.x.shape[0], width, [=] __device__(std::int64_t row, const Team& team) {
    const double squares = team.sum(width, [&](std::int64_t column, int count) {
      const std::int64_t at = row * width + column;
      if (!adds) return squared(x.load(at, count));
      const Pack left = a.load(at, count), right = b.load(at, count);
      const Pack sum = x.rounded(tabulate([&](int i) { return left[i] + right[i]; }));
      x.store(at, count, sum);
      return squared(sum);
    });
    const float factor = 1 / sqrtf(static_cast<float>(squares * per_element) + epsilon);
    if (team.member == 0) inverse_rms[row] = factor;
    if (only_statistics) return;
    team.for_each_pack(width, [&](std::int64_t column, int count) {
      const Pack values = x.load(row * width + column, count), scales = scale.load(column, count);
      out.store(row * width + column, count, tabulate([&](int i) { return values[i] * factor * scales[i]; }));
    });
  });
}

void run(const kernels::RmsNormGradient& kernel, const Context& context) {
  if (kernel.dscale.size() == 0) return;
  const Array terms =
      kernel.rope ? rotate_and_differentiate(kernel, *kernel.rope, context) : differentiate(kernel, context);
  run(kernels::Reduce{Reduction::sum, terms.view(), kernel.dscale.reshaped({1, kernel.dscale.size()})}, context);
}

}  // namespace tessera::detail::cuda
