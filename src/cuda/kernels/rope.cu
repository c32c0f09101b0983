#include "cuda/kernels/angles.cuh"

namespace tessera::detail::cuda {

// A thread finds its angles once, and turns them in every head of its token.
void run(const kernels::Rope& kernel, const Context& context) {
  if (kernel.x.size() == 0) return;
  const std::int64_t tokens = kernel.x.shape[0] * kernel.x.shape[1], heads = kernel.x.shape[2],
                     width = kernel.x.shape[3];
  const std::int64_t pairs = kernel.frequencies.size(), rest = width - 2 * pairs;
  const Angles angles(kernel);
  const Reals x = kernel.x, out = kernel.out;
  if (kernel.interleaved) {
    for_each_row_pack(context, tokens, 2 * pairs, [=] __device__(std::int64_t token, std::int64_t column, int count) {
      Pack c, s;
      angles.find(token, column / 2, count / 2, c, s);
      for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
        const Pack v = x.load(row * width + column, count);
        out.store(row * width + column, count,
                  tabulate([&](int i) { return v[i] * c[i / 2] + (i % 2 == 0 ? -v[i ^ 1] : v[i ^ 1]) * s[i / 2]; }));
      }
    });
  } else {
    for_each_row_pack(context, tokens, pairs, [=] __device__(std::int64_t token, std::int64_t column, int count) {
      Pack c, s;
      angles.find(token, column, count, c, s);
      for (std::int64_t row = token * heads; row < (token + 1) * heads; ++row) {
        const std::int64_t at = row * width + column;
        const Pack a = x.load(at, count), b = x.load(at + pairs, count);
        out.store(at, count, tabulate([&](int i) { return a[i] * c[i] - b[i] * s[i]; }));
        out.store(at + pairs, count, tabulate([&](int i) { return b[i] * c[i] + a[i] * s[i]; }));
      }
    });
  }
  run(kernels::Copy{kernel.x.slice(3, 2 * pairs, rest), kernel.out.slice(3, 2 * pairs, rest)}, context);
}

}  // namespace tessera::detail::cuda
