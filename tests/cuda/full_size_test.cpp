// Each fast route at the sizes of real models, against its plain twin on the same GPU. The emulator takes the same
// cases with shorter extents.

#include <cmath>
#include <numeric>

#include "../../benchmarks/gpu/operands.hpp"
#include "avoiding.hpp"
#include "cuda/device.hpp"
#include "runtime/fused_kernels.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"

namespace tessera::test {
namespace {

using bench::Operand;
using bench::RandomOperands;
using detail::cuda::Routes;
using Results = std::vector<Array>;
using Work = std::function<Results(Device&, RandomOperands&)>;

constexpr std::int64_t sized(std::int64_t on_gpu, std::int64_t on_emulator) {
  return TESSERA_EMULATED ? on_emulator : on_gpu;
}

/// The largest distance between two rows, as a share of the twin's row plus a quarter of a typical one.
double worst_row(const std::vector<float>& found, const std::vector<float>& twin, std::int64_t width) {
  const auto squares = [](const float* x, std::int64_t count) {
    return std::transform_reduce(x, x + count, 0.0, std::plus(), [](double value) { return value * value; });
  };
  const double typical =
      std::sqrt(squares(twin.data(), std::ssize(twin)) / static_cast<double>(twin.size()) * static_cast<double>(width));
  REQUIRE(typical > 0);
  double worst = 0;
  for (std::int64_t first = 0; first < std::ssize(twin); first += width) {
    double apart = 0;
    for (std::int64_t i = first; i < first + width; ++i) apart += double{found[i] - twin[i]} * (found[i] - twin[i]);
    const double share = std::sqrt(apart) / (std::sqrt(squares(&twin[first], width)) + typical / 4);
    if (std::isnan(share)) return share;
    worst = std::max(worst, share);
  }
  return worst;
}

struct Taken {
  std::int64_t fp8 = 0, cutlass = 0, cudnn = 0, flash = 0, chunks = 0, fallbacks = 0;

  friend bool operator==(const Taken&, const Taken&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Taken& x) {
    return out << "fp8 " << x.fp8 << ", CUTLASS " << x.cutlass << ", cuDNN " << x.cudnn << ", flash " << x.flash
               << ", chunks " << x.chunks << ", fallbacks " << x.fallbacks;
  }
};

Taken taken_by(const detail::cuda::CudaDevice& device) {
  const Routes& routes = *device.context().routes;
  return {routes.fp8, routes.cutlass, routes.cudnn, routes.flash, routes.chunks, std::ssize(routes.fallbacks())};
}

/// On Hopper the routes must be `expected`, so a missing library fails.
void check_against_twin(const Work& work, const Taken& expected) {
  detail::cuda::CudaDevice fast(0, std::nullopt, false);
  const Avoiding avoiding("cutlass,cudnn,flash,chunks,fp8");
  detail::cuda::CudaDevice plain(0, std::nullopt, false);
  RandomOperands for_fast(fast), for_plain(plain);
  const Results found = work(fast, for_fast), twins = work(plain, for_plain);
  if (fast.context().capability == 90) CHECK(taken_by(fast) == expected);
  CHECK(taken_by(plain) == Taken{});
  for (std::size_t i = 0; i < found.size(); ++i) {
    INFO("result " << i);
    // Each side rounds to bfloat16 up to four times. A wrong scale, head or mask is off by tenths.
    CHECK(worst_row(fast.download<float>(found[i]), plain.download<float>(twins[i]), found[i].shape().back()) <=
          8 * 0x1p-8);
  }
}

TEST_CASE("At full size: the fp8 products of Qwen3-8B's MLP", "[full-size]") {
  const std::int64_t m = sized(8192, 256), n = sized(12288, 256), k = sized(4096, 384);
  const std::string scales = GENERATE("blocks", "channels", "tensors");
  INFO(scales);
  const auto pick = [&](ScaleBlock blocks, ScaleBlock channels) {
    return scales == "blocks" ? blocks : scales == "channels" ? channels : ScaleBlock::per_tensor();
  };
  const ScaleBlock across = pick({1, 128}, ScaleBlock::per_row()), down = pick({128, 1}, ScaleBlock::per_column());
  const DType gradients = scales == "blocks" ? DType::e4m3 : DType::e5m2;
  const auto passes = [&](Device& device, RandomOperands& random) -> Results {
    const Operand x = random.matrix(DType::e4m3, {m, k}, across), x_down = random.matrix(DType::e4m3, {m, k}, down);
    const Operand dy = random.matrix(gradients, {m, n}, across), dy_down = random.matrix(gradients, {m, n}, down);
    const Operand w = random.matrix(DType::e4m3, {n, k}, pick({128, 128}, across));
    const Operand w_down = random.matrix(DType::e4m3, {n, k}, pick({128, 128}, down));
    const Array y = device.empty(DType::bfloat16, {m, n}), dx = device.empty(DType::bfloat16, {m, k});
    const Array dw = device.empty(DType::float32, {n, k});
    device.run(kernels::Gemm{x.matrix, w.matrix.transposed(), y.view()});
    device.run(kernels::Gemm{dy.matrix, w_down.matrix, dx.view()});
    for (const bool accumulate : {false, true})
      device.run(kernels::Gemm{dy_down.matrix.transposed(), x_down.matrix, dw.view(), accumulate});
    return {y, dx, dw};
  };
  check_against_twin(passes, {.fp8 = 4});
}

// CUTLASS's scheduler looks at 32 groups at a time.
TEST_CASE("At full size: the 128 experts of Qwen3-30B-A3B", "[full-size]") {
  const std::int64_t groups = 128, n = sized(768, 16), k = sized(2048, 128);
  const DType gradients = GENERATE(DType::bfloat16, DType::e4m3, DType::e5m2);
  const DType dtype = gradients == DType::e5m2 ? DType::e4m3 : gradients;
  INFO(to_string(gradients));
  Dice dice(1);
  std::vector<std::int32_t> counts(groups);
  for (std::int32_t& count : counts) count = static_cast<std::int32_t>(dice.between(0, sized(600, 6)));
  std::fill_n(counts.begin() + 30, 36, 0);
  counts[100] *= 20;
  const std::int64_t rows = std::reduce(counts.begin(), counts.end());
  const auto passes = [&](Device& device, RandomOperands& random) -> Results {
    const Array sizes = device.upload<std::int32_t>(counts, {groups});
    const Operand x = random.matrix(dtype, {rows, k}, {1, 128}), x_down = random.matrix(dtype, {rows, k}, {128, 1});
    const Operand dy = random.matrix(gradients, {rows, n}, {1, 128}),
                  dy_down = random.matrix(gradients, {rows, n}, {128, 1});
    const Operand w = random.matrix(dtype, {groups, n, k}, {128, 128});
    const Array y = device.empty(DType::bfloat16, {rows, n}), dx = device.empty(DType::bfloat16, {rows, k});
    const Array dw = device.empty(DType::float32, {groups, n, k});
    device.run(kernels::GroupedGemm{x.matrix, w.matrix.transposed(), sizes.view(), y.view()});
    device.run(kernels::GroupedGemm{dy.matrix, w.matrix, sizes.view(), dx.view()});
    for (const bool accumulate : {false, true}) {
      device.run(kernels::TransposedGroupedGemm{dy_down.matrix.transposed(), x_down.matrix, sizes.view(), dw.view(),
                                                nullptr, accumulate});
    }
    return {y, dx, dw};
  };
  check_against_twin(passes, {.cutlass = 4});
}

// There are more tiles than blocks, and more blocks than run at once.
TEST_CASE("At full size: quantization in one pass gives the bits of the separate passes", "[full-size]") {
  const std::int64_t rows = sized(16384, 256), columns = sized(12288, 384);
  const auto device = make_cuda_device();
  RandomOperands random(*device);
  const Array gate = random.normal(DType::bfloat16, {1, rows, columns}),
              up = random.normal(DType::bfloat16, gate.shape());
  const auto outputs = [&](bool fused) {
    const Operand across = random.matrix(DType::e4m3, {1, rows, columns}, {1, 128});
    const Array down = device->empty(DType::e4m3, {1, columns, rows}),
                down_scales = device->empty(DType::float32, {1, rows / 128, columns});
    const Array counts = device->full(DType::float32, {3}, 0);
    kernels::Encode kernel{gate.view(), up.view()};
    kernel.targets.push_back({.codes = across.matrix, .counts = counts.view()});
    kernel.targets.push_back(
        {.codes = {down.view().transposed(), down_scales.view(), {128, 1}}, .counts = counts.view()});
    fused ? device->run(kernel) : detail::run_parts(kernel, *device);
    CHECK(device->download<float>(counts)[1] > 0);
    std::vector<std::vector<std::byte>> all;
    for (const Array& array : {across.values, across.scales, down, down_scales, counts})
      device->read(array, all.emplace_back(array.bytes()));
    return all;
  };
  CHECK((outputs(true) == outputs(false)));
}

struct AttentionCase {
  const char* name;
  std::int64_t batch, length, heads, kv_heads, width, v_width;
  Taken routes;
  bool packed = false;
  std::int64_t keys_before = kernels::Attention::unlimited;
};

TEST_CASE("At full size: attention and its gradient", "[full-size]") {
  const AttentionCase c = GENERATE(values<AttentionCase>(
      {{"Qwen3-8B, which cuDNN takes some rows at a time", 4, 4096, 32, 8, 128, 128, {.cudnn = 2}},
       {"a long row, which it takes some heads at a time", 1, 12288, 32, 8, 128, 128, {.cudnn = 2}},
       {"DeepSeek", 1, 4096, 16, 16, 192, 128, {.cudnn = 2}},
       {"packed Qwen3-8B", 2, 4096, 32, 8, 128, 128, {.flash = 2}, true},
       {"packed DeepSeek", 1, 4096, 16, 16, 192, 128, {.flash = 2}, true},
       {"packed Qwen3.5", 1, 4096, 16, 2, 256, 256, {.flash = 2}, true},
       {"a window in a long row", 1, 32768, 8, 2, 64, 64, {.flash = 2}, false, sized(4095, 40)}}));
  INFO(c.name);
  const std::int64_t batch = sized(c.batch, 1), length = sized(c.length, 150);
  const std::int64_t heads = sized(c.heads, c.heads == c.kv_heads ? 1 : 2), kv_heads = sized(c.kv_heads, 1);
  Dice dice(1);
  std::vector<std::int32_t> ids(batch * length);
  for (std::size_t i = 1; i < ids.size(); ++i) ids[i] = ids[i - 1] + (dice.between(0, length / 6) == 0 ? 1 : 0);
  Array first_out;
  const auto passes = [&](Device& device, RandomOperands& random) -> Results {
    const auto normal = [&](std::int64_t count, std::int64_t width) {
      return random.normal(DType::bfloat16, {batch, length, count, width});
    };
    const Array q = normal(heads, c.width), k = normal(kv_heads, c.width), v = normal(kv_heads, c.v_width);
    const Array dq = normal(heads, c.width), dk = normal(kv_heads, c.width), dv = normal(kv_heads, c.v_width);
    const Array out = normal(heads, c.v_width), grad = normal(heads, c.v_width);
    const Array sums = device.empty(DType::float32, {batch, heads, length});
    const Array segments = device.upload<std::int32_t>(ids, {batch, length});
    kernels::Attention forward{q.view(), k.view(), v.view(), out.view(), sums.view(), {}, 0, 0.07F, c.keys_before};
    if (c.packed) forward.segments = segments.view();
    device.run(forward);
    device.synchronize();
    // A query with few keys magnifies the output's rounding in dq, so both backward passes get the same output.
    if (!first_out) first_out = out;
    forward.out = first_out.view();
    device.run(kernels::AttentionGradient{forward, grad.view(), dq.view(), dk.view(), dv.view()});
    return {out, sums, dq, dk, dv};
  };
  check_against_twin(passes, c.routes);
}

TEST_CASE("At full size: Qwen3.5's delta rule and its gradient", "[full-size]") {
  const std::int64_t length = sized(4096, 130), heads = sized(32, 2), width = 128;
  std::vector<std::int32_t> ids(length);
  for (std::int64_t i = 0; i < length; ++i) ids[i] = i < length / 3 ? 0 : 1;
  const auto passes = [&](Device& device, RandomOperands& random) -> Results {
    const auto normal = [&](std::int64_t count) { return random.normal(DType::bfloat16, {1, length, count, width}); };
    const auto gate = [&](float factor) {
      const Array x = random.normal(DType::float32, {1, length, heads});
      device.run(kernels::Unary{kernels::UnaryOp::sigmoid, x.view(), x.view()});
      device.run(kernels::Affine{x.view(), x.view(), factor});
      return x;
    };
    const Array q = normal(heads / 2), k = normal(heads / 2), v = normal(heads), log_decay = gate(-0.05F),
                beta = gate(1);
    const Array dq = normal(heads / 2), dk = normal(heads / 2), dv = normal(heads), dlog_decay = gate(1),
                dbeta = gate(1);
    const Array out = normal(heads), grad = normal(heads), segments = device.upload<std::int32_t>(ids, {1, length});
    const kernels::DeltaRule forward{q.view(),    k.view(),   v.view(),       log_decay.view(),
                                     beta.view(), out.view(), segments.view()};
    device.run(forward);
    device.run(kernels::DeltaRuleGradient{forward, grad.view(), dq.view(), dk.view(), dv.view(), dlog_decay.view(),
                                          dbeta.view()});
    return {out, dq, dk, dv, dlog_decay.reshaped({2, dbeta.size() / 2}), dbeta.reshaped({2, dbeta.size() / 2})};
  };
  check_against_twin(passes, {.chunks = 2});
}

}  // namespace
}  // namespace tessera::test
