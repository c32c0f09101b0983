// Times the GPU's products and attention, each beside plain cuBLASLt, and the kernels that stream through memory. It
// prints one JSON object for each.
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
#include "cuda/scaled.hpp"
#include "operands.hpp"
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
      const Operand x = random_.matrix(dtype, {side, side}, of_rows),
                    w = random_.matrix(dtype, {side, side}, of_weights);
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

    const Operand dy = random_.matrix(DType::e4m3, {side, side}, {1, 128}),
                  x = random_.matrix(DType::e4m3, {side, side}, {1, 128});
    const Array dw = device_.empty(DType::float32, {side, side});
    report(
        "gemm_weight_gradient", "fp8_block", shape, 2 * static_cast<double>(side * side * side),
        [&] { device_.run(kernels::Gemm{dy.matrix, x.matrix.transposed(), dw.view()}); }, nullptr);
  }

  /// DeepSeek-V3's experts, eight to a GPU.
  void grouped_products(const char* recipe, DType dtype) {
    const std::int64_t groups = 8, m = 4096 / divisor_, n = 4096 / divisor_, k = 7168 / divisor_, rows = groups * m;
    const std::string shape = fmt::format(R"("groups": {}, "m": {}, "n": {}, "k": {})", groups, m, n, k);
    const std::vector counts(groups, static_cast<std::int32_t>(m));
    const Array sizes = device_.upload<std::int32_t>(counts, {groups});
    const Operand x = random_.matrix(dtype, {rows, k}, {1, 128}), dy = random_.matrix(dtype, {rows, n}, {1, 128});
    const Operand x_down = random_.matrix(dtype, {rows, k}, {128, 1}),
                  dy_down = random_.matrix(dtype, {rows, n}, {128, 1});
    const Operand w = random_.matrix(dtype, {groups, n, k}, {128, 128});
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

  /// Packed rows hold four equal documents, and only the scores within them count.
  void attention(bool packed) {
    const std::int64_t batch = 2, length = 4096 / divisor_, heads = 32, kv_heads = 8, width = 128;
    const std::string shape = fmt::format(R"("batch": {}, "length": {}, "heads": {}, "kv_heads": {}, "width": {})",
                                          batch, length, heads, kv_heads, width);
    const auto of = [&](std::int64_t count) { return random_.normal(DType::bfloat16, {batch, length, count, width}); };
    const Array q = of(heads), out = of(heads), grad = of(heads), dq = of(heads);
    const Array k = of(kv_heads), v = of(kv_heads), dk = of(kv_heads), dv = of(kv_heads);
    const Array log_sum_exp = device_.empty(DType::float32, {batch, heads, length});
    kernels::Attention forward{q.view(), k.view(), v.view(), out.view(), log_sum_exp.view(), {}, 0, 0.088F};
    const std::int64_t document = packed ? length / 4 : length;
    std::vector<std::int32_t> ids(batch * length);
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = static_cast<std::int32_t>(i / document);
    const Array segments = device_.upload<std::int32_t>(ids, {batch, length});
    if (packed) forward.segments = segments.view();
    const double flops = 2 * static_cast<double>(q.size() * document);
    const char* recipe = packed ? "packed" : "bfloat16";
    against_plain("attention", recipe, shape, flops, forward);
    against_plain("attention_gradient", recipe, shape, 2.5 * flops,
                  kernels::AttentionGradient{forward, grad.view(), dq.view(), dk.view(), dv.view()});
  }

  /// At the width of Qwen3-8B, and with the heads of Qwen3.5's delta rule.
  void own_kernels() {
    const std::int64_t rows = 16384 / divisor_, width = 4096 / divisor_, size = rows * width;
    const auto narrow = [&] { return random_.normal(DType::bfloat16, {rows, width}); };
    const auto wide = [&](const Dims& shape) { return device_.full(DType::float32, shape, 1); };
    const Array x = narrow(), y = narrow(), grad = narrow(), dx = narrow(), dy = narrow();
    const Array scale = wide({width}), dscale = wide({width}), inverse_rms = wide({rows});
    streaming("rms_norm", 4 * size, kernels::RmsNorm{x.view(), scale.view(), y.view(), inverse_rms.view(), 1e-6F});
    streaming(
        "rms_norm_gradient", 6 * size,
        kernels::RmsNormGradient{x.view(), scale.view(), inverse_rms.view(), grad.view(), dx.view(), dscale.view()});
    streaming("swiglu", 6 * size, kernels::SwiGlu{x.view(), y.view(), dx.view()});
    streaming("swiglu_gradient", 10 * size,
              kernels::SwiGluGradient{x.view(), y.view(), grad.view(), dx.view(), dy.view()});

    const Operand codes = random_.matrix(DType::e4m3, {1, rows, width}, {1, 128});
    const Operand down = random_.matrix(DType::e4m3, {1, width, rows}, {1, 128});
    const Array counts = wide({3});
    kernels::Encode encode{cuda::as_stack(x.view()), std::nullopt};
    encode.targets.push_back({.codes = codes.matrix, .counts = counts.view()});
    encode.targets.push_back({.codes = down.matrix.transposed(), .counts = counts.view()});
    streaming("encode", 4 * size, encode);
    streaming("quantize", 3 * size, kernels::Quantize{{cuda::as_stack(x.view())}, codes.matrix});

    const Array weights = wide({size}), gradient = wide({size}), first = wide({size}), second = wide({size});
    streaming("adamw", 28 * size,
              kernels::AdamW{weights.view(), gradient.view(), first.view(), second.view(), 1, 1e-4, 0.9, 0.95, 1e-8});

    const std::int64_t batch = divisor_ > 1 ? 1 : 4, length = divisor_ > 1 ? 64 : 4096, heads = divisor_ > 1 ? 2 : 32,
                       head_width = divisor_ > 1 ? 16 : 128;
    const auto of = [&](std::int64_t count) {
      return random_.normal(DType::bfloat16, {batch, length, count, head_width});
    };
    const Array q = of(heads / 2), k = of(heads / 2), v = of(heads), out = of(heads),
                beta = wide({batch, length, heads});
    const Array log_decay = device_.full(DType::float32, beta.shape(), -0.1F);
    const kernels::DeltaRule rule{q.view(), k.view(), v.view(), log_decay.view(), beta.view(), out.view(), {}};
    streaming("delta_rule", 6 * v.size(), rule);
    const Array dq = of(heads / 2), dk = of(heads / 2), dv = of(heads), dlog_decay = wide(beta.shape()),
                dbeta = wide(beta.shape());
    streaming(
        "delta_rule_gradient", 10 * v.size(),
        kernels::DeltaRuleGradient{rule, out.view(), dq.view(), dk.view(), dv.view(), dlog_decay.view(), dbeta.view()});
  }

 private:
  /// `bytes` is the least that the kernel must read and write.
  void streaming(const char* name, std::int64_t bytes, const kernels::Kernel& kernel) {
    const Work work = [&] { device_.run(kernel); };
    seconds_of(work, 1);
    const double seconds = seconds_of(work, divisor_ > 1 ? 1 : 10);
    fmt::print(R"({{"kernel": "{}", "ms": {:.4g}, "gb_per_s": {:.4g}}})"
               "\n",
               name, seconds * 1e3, static_cast<double>(bytes) / seconds / 1e9);
    std::fflush(stdout);
  }

  /// The peer is the same kernel without CUTLASS and fused attention, which leaves cuBLASLt's products.
  template <class Kernel>
  void against_plain(const char* name, const char* recipe, const std::string& shape, double flops,
                     const Kernel& kernel) {
    cuda::Context plain = device_.context();
    plain.hopper_kernels = false;
    plain.avoided.cutlass = plain.avoided.flash = true;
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
    const auto repeats_of = [&](const Work& work) {
      seconds_of(work, 1);
      return divisor_ > 1 ? 1 : static_cast<int>(seconds_per_turn / seconds_of(work, 1)) + 1;
    };
    const int peer_repeats = peer ? repeats_of(peer) : 0, repeats = repeats_of(ours);
    std::vector<double> own_seconds, peer_seconds;
    for (int turn = 0; turn < (divisor_ > 1 ? 1 : 5); ++turn) {
      own_seconds.push_back(seconds_of(ours, repeats));
      if (peer) peer_seconds.push_back(seconds_of(peer, peer_repeats));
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
  RandomOperands random_{device_};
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
  all.attention(false);
  all.attention(true);
  all.own_kernels();
} catch (const std::exception& error) {
  std::fprintf(stderr, "tessera-bench-gpu: %s\n", error.what());
  return 1;
}
