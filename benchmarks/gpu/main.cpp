// Times the GPU's products and attention, each beside plain cuBLASLt, and prints one JSON object for each.
//
//   tessera-bench-gpu [DIVISOR]    The divisor makes every extent smaller.

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "../median.hpp"
#include "cuda/device.hpp"
#include "cuda/gemm/lt.hpp"
#include "cuda/kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::bench {
namespace {

namespace cuda = detail::cuda;
namespace kernels = detail::kernels;
using Work = std::function<void()>;

class GpuBench {
 public:
  explicit GpuBench(std::int64_t divisor) : divisor_(divisor) {}

  void products() {
    const std::int64_t side = 8192 / divisor_;
    const std::string shape = fmt::format(R"("m": {0}, "n": {0}, "k": {0})", side);
    const Array out = device_.empty(DType::bfloat16, {side, side});
    const auto contest = [&](const char* recipe, DType dtype, ScaleBlock of_rows, ScaleBlock of_weights,
                             cuda::LtScaling rows, cuda::LtScaling weights) {
      const Operand x = operand(dtype, {side, side}, of_rows), w = operand(dtype, {side, side}, of_weights);
      const Array ones = device_.full(DType::float32, {side, 4 + side / 128}, 1);
      const float* scales = dtype == DType::e4m3 ? ones.data<float>() : nullptr;
      const cuda::LtProblem bare{1,
                                 side,
                                 side,
                                 side,
                                 {w.values.view().data(), dtype, side, 0, true, weights, scales},
                                 {x.values.view().data(), dtype, side, 0, true, rows, scales},
                                 {out.view().data(), out.dtype(), side}};
      const cuda::Context& context = device_.context();
      const bool runs =
          cuda::broken_rule(bare, context.capability) == nullptr && context.products->start(bare, context);
      report(
          "gemm", recipe, shape, 2 * static_cast<double>(side * side * side),
          [&] { device_.run(kernels::Gemm{x.matrix, w.matrix.transposed(), out.view()}); },
          runs ? Work([&] { context.products->start(bare, context); }) : nullptr);
    };
    using enum cuda::LtScaling;
    contest("fp8_block", DType::e4m3, {1, 128}, {128, 128}, tiles, blocks);
    contest("fp8_channel", DType::e4m3, ScaleBlock::per_row(), ScaleBlock::per_row(), lines, lines);
    contest("fp8_tensor", DType::e4m3, {}, {}, scalar, scalar);
    contest("bfloat16", DType::bfloat16, {}, {}, scalar, scalar);
  }

  /// DeepSeek-V3's experts, eight to a GPU.
  void grouped_products(const char* recipe, DType dtype) {
    const std::int64_t groups = 8, m = 4096 / divisor_, n = 4096 / divisor_, k = 7168 / divisor_, rows = groups * m;
    const std::string shape = fmt::format(R"("groups": {}, "m": {}, "n": {}, "k": {})", groups, m, n, k);
    const std::vector counts(groups, static_cast<std::int32_t>(m));
    const Array sizes = device_.upload<std::int32_t>(counts, {groups});
    const Operand x = operand(dtype, {rows, k}, {1, 128}), dy = operand(dtype, {rows, n}, {1, 128});
    const Operand x_down = operand(dtype, {rows, k}, {128, 1}), dy_down = operand(dtype, {rows, n}, {128, 1});
    const Operand w = operand(dtype, {groups, n, k}, {128, 128});
    const Array y = device_.empty(DType::bfloat16, {rows, n}), dx = device_.empty(DType::bfloat16, {rows, k});
    const Array dw = device_.empty(DType::float32, {groups, n, k});
    const double flops = 2 * static_cast<double>(rows * n * k);
    against_plain("gmm", recipe, shape, flops,
                  kernels::GroupedGemm{x.matrix, w.matrix.transposed(), sizes.view(), y.view(), counts.data()});
    against_plain("gmm_input_gradient", recipe, shape, flops,
                  kernels::GroupedGemm{dy.matrix, w.matrix, sizes.view(), dx.view(), counts.data()});
    against_plain("tgmm", recipe, shape, flops,
                  kernels::TransposedGroupedGemm{dy_down.matrix.transposed(), x_down.matrix, sizes.view(), dw.view(),
                                                 counts.data()});
  }

  void attention() {
    const std::int64_t batch = 2, length = 4096 / divisor_, heads = 32, kv_heads = 8, width = 128;
    const std::string shape = fmt::format(R"("batch": {}, "length": {}, "heads": {}, "kv_heads": {}, "width": {})",
                                          batch, length, heads, kv_heads, width);
    const auto of = [&](std::int64_t count) { return random(DType::bfloat16, {batch, length, count, width}); };
    const Array q = of(heads), out = of(heads), grad = of(heads), dq = of(heads);
    const Array k = of(kv_heads), v = of(kv_heads), dk = of(kv_heads), dv = of(kv_heads);
    const Array log_sum_exp = device_.empty(DType::float32, {batch, heads, length});
    const kernels::Attention forward{q.view(), k.view(), v.view(), out.view(), log_sum_exp.view(), {}, 0, 0.088F};
    const double flops = 2 * static_cast<double>(q.size() * length);
    against_plain("attention", "bfloat16", shape, flops, forward);
    against_plain("attention_gradient", "bfloat16", shape, 2.5 * flops,
                  kernels::AttentionGradient{forward, grad.view(), dq.view(), dk.view(), dv.view()});
  }

 private:
  struct Operand {
    Array values, scales;
    kernels::Matrix matrix;
  };

  /// Zeros would let the GPU run at a higher clock.
  Array random(DType dtype, const Dims& shape) {
    const Array values = device_.empty(DType::bfloat16, shape);
    device_.run(kernels::RandomNormal{values.view(), Box::whole(shape).origin, shape, ++seed_});
    return device_.convert(values, dtype);
  }

  Operand operand(DType dtype, const Dims& shape, ScaleBlock block) {
    Dims grid = block.grid(shape[shape.size() - 2], shape.back());
    if (shape.size() == 3) grid.insert(0, shape[0]);
    const Array values = random(dtype, shape), scales = device_.full(DType::float32, grid, 1);
    return {values, scales, {values.view(), dtype == DType::e4m3 ? std::optional(scales.view()) : std::nullopt, block}};
  }

  /// The peer is the same kernel without CUTLASS and cuDNN, which leaves cuBLASLt's products.
  template <class Kernel>
  void against_plain(const char* name, const char* recipe, const std::string& shape, double flops,
                     const Kernel& kernel) {
    cuda::Context plain = device_.context();
    plain.hopper_kernels = false;
    plain.fused_attention = nullptr;
    report(name, recipe, shape, flops, [&] { device_.run(kernel); }, [&] { cuda::run(kernel, plain); });
  }

  double seconds_of(const Work& work, int repeats) {
    device_.synchronize();
    const double start = Timeline::now();
    for (int i = 0; i < repeats; ++i) work();
    device_.synchronize();
    return (Timeline::now() - start) / repeats;
  }

  /// The two take turns, so that both meet the same clock and temperature.
  void report(const char* name, const char* recipe, const std::string& shape, double flops, const Work& ours,
              const Work& peer) {
    constexpr double seconds_per_turn = 0.1;
    if (peer) seconds_of(peer, 1);
    seconds_of(ours, 1);
    const int repeats = divisor_ > 1 ? 1 : static_cast<int>(seconds_per_turn / seconds_of(ours, 1)) + 1;
    std::vector<double> own_seconds, peer_seconds;
    for (int turn = 0; turn < (divisor_ > 1 ? 1 : 5); ++turn) {
      own_seconds.push_back(seconds_of(ours, repeats));
      if (peer) peer_seconds.push_back(seconds_of(peer, repeats));
    }
    const auto rate = [flops](const std::vector<double>& seconds) {
      return seconds.empty() ? "null" : fmt::format("{:.4g}", flops / median(seconds) / 1e12);
    };
    fmt::print(R"({{"kernel": "{}", "recipe": "{}", {}, "flops": {}, "tflops": {}, "cublaslt_tflops": {}}})"
               "\n",
               name, recipe, shape, flops, rate(own_seconds), rate(peer_seconds));
    std::fflush(stdout);
  }

  cuda::CudaDevice device_{0, std::nullopt, false};
  std::int64_t divisor_;
  std::uint64_t seed_ = 0;
};

}  // namespace
}  // namespace tessera::bench

int main(int argc, char** argv) try {
  using namespace tessera;
  const std::int64_t divisor = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 1;
  if (argc > 2 || divisor < 1 || 512 % divisor != 0) throw InputError("the only argument is a divisor of 512");
  detail::cuda::require_gpus();
  bench::GpuBench all(divisor);
  all.products();
  all.grouped_products("fp8_block", DType::e4m3);
  all.grouped_products("bfloat16", DType::bfloat16);
  all.attention();
} catch (const std::exception& error) {
  std::fprintf(stderr, "tessera-bench-gpu: %s\n", error.what());
  return 1;
}
