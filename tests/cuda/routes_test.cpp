// Which of the vendor's kernels a training step reaches, and how often the host waits for it.

#include <cuda_runtime_api.h>

#include <barrier>

#include "avoiding.hpp"
#include "emulator/emulator.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "support/ranks.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera::test {
namespace {

struct Calls {
  std::int64_t reads = 0, blocking_waits = 0;
  std::int64_t fp8 = 0, tiled = 0, bf16 = 0, float32 = 0, fused_attention = 0;
  std::vector<bool> cutlass;  ///< By form.
  float loss = 0;
};

/// Of one step in bfloat16, over all ranks.
Calls calls_of_a_step(const char* model_name, const char* recipe, const Mesh& mesh = {}) {
  const GoldenCase golden(model_name);
  emulator::Counters& counted = emulator::counters();
  Calls calls;
  std::barrier all_here(mesh.size());
  const auto between_ranks = [&](const Rank& rank, const auto& action) {
    all_here.arrive_and_wait();
    if (rank.is_first()) action();
    all_here.arrive_and_wait();
  };
  launch(mesh, {.device = DeviceKind::cuda}, [&](Rank& rank) {
    const auto model =
        load_model(rank, golden.folder, {.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}});
    AdamW optimizer(*model);
    between_ranks(rank, [&] { std::construct_at(&counted); });
    const float loss = accumulate_gradients(*model, golden.data.batch(0, 4));
    model->finish_step(optimizer.step(1e-3).applied);
    between_ranks(rank, [&] {
      calls = {counted.copies_to_host,
               counted.blocking_waits,
               counted.lt_fp8,
               counted.lt_tiled,
               counted.lt_bf16,
               counted.lt_float32,
               counted.fused_attention,
               {},
               loss};
      for (const auto& count : counted.cutlass) calls.cutlass.push_back(count > 0);
    });
  });
  return calls;
}

TEST_CASE("A hand-written step reads only its loss, its norm, the loads, and the counts that cross ranks") {
  const int capability = GENERATE(80, 90);
  const emulator::With generation({.capability = capability});
  const Calls dense = calls_of_a_step("qwen3", "fp8_full", {{"data", 2}, {"tensor", 2}});
  CHECK(dense.reads == 4 * 2);
  CHECK(dense.blocking_waits == 0);
  // This model has one sparse layer, whose counts are what a rank sends and what it receives.
  const Calls sparse = calls_of_a_step("deepseek_v3", "fp8_block", {{"expert", 2}});
  CHECK(sparse.reads == 2 * (2 + 2 + 1));
  CHECK(sparse.blocking_waits == 0);
  // One rank needs its counts only where it runs one product for each group, and then once.
  CHECK(calls_of_a_step("deepseek_v3", "fp8_block").reads == 2 + 1 + (capability == 90 ? 0 : 1));
  // Delayed scales are kept on the host, and follow the norm.
  CHECK(calls_of_a_step("qwen3", "fp8_delayed").reads == 3);
}

TEST_CASE("On one GPU the trainer waits for it once in a step") {
  const auto [model, recipe] = GENERATE(table<const char*, const char*>(
      {{"qwen3", "fp8_delayed"}, {"qwen3_moe", "none"}, {"qwen3_moe", "fp8_full"}, {"deepseek_v3", "fp8_block"}}));
  CAPTURE(model, recipe);
  TrainSettings settings;
  settings.model = GoldenCase(model).folder.string();
  settings.data = {"synthetic"};
  settings.device = "cuda";
  settings.quantization = recipe;
  settings.steps = 3;
  settings.batch = 2;
  settings.accumulate = 2;
  settings.seq = 16;
  std::vector<std::int64_t> reads;
  TrainerOptions options;
  options.hooks.after_step = [&](const RunState& run, StepReport& report) {
    reads.push_back(run.model.rank().device().usage().reads);
    CHECK(report.loss > 1);
  };
  ModelTrainer(settings, options).run();
  CHECK(reads == std::vector{reads.at(0), reads[0] + 1, reads[0] + 2});
}

TEST_CASE("A bad token id changes no weight, though the host hears of it only after it has queued the update") {
  launch({}, {.device = DeviceKind::cuda}, [](Rank& rank) {
    const GoldenCase golden("qwen3");
    const auto model = load_model(rank, golden.folder);
    AdamW optimizer(*model);
    const AnyParameter weights = ParameterList(*model).at("model.norm.weight");
    const std::vector<float> before = to_vector(weights.value());
    TokenBatch batch = golden.data.batch(0, 1);
    batch.inputs[3] = 1 << 20;
    backward(model->summed_loss(batch));
    CHECK_THROWS_AS(optimizer.step(0.1), InputError);
    CHECK(to_vector(weights.value()) == before);
  });
}

TEST_CASE("Projections that leave multiprocessors idle run in one launch") {
  const DType dtype = GENERATE(DType::bfloat16, DType::e4m3);
  const auto [multiprocessors, launches] = GENERATE(table<int, int>({{1, 0}, {4, 1}, {100, 0}}));
  const emulator::With machine({.multiprocessors = multiprocessors});
  const auto device = make_cuda_device();
  const Array x = device->full(dtype, {128, 16}, 2);
  std::vector<Array> arrays;
  std::vector<detail::kernels::Gemm> parts;
  for (const int width : {8, 16, 24}) {
    const auto weights = arrays.emplace_back(device->full(dtype, {width, 16}, static_cast<float>(width))).view();
    parts.push_back(
        {{x.view()}, {weights.transposed()}, arrays.emplace_back(device->empty(DType::bfloat16, {128, width})).view()});
  }
  std::construct_at(&emulator::counters());
  device->run(detail::kernels::Merged<detail::kernels::Gemm>{parts});
  for (const std::size_t i : {1, 3, 5})
    CHECK(device->download<float>(arrays[i]) ==
          std::vector(arrays[i].size(), 32.0F * static_cast<float>(arrays[i].shape()[1])));
  CHECK(emulator::counters().cutlass[dtype == DType::bfloat16 ? 0 : 3] == launches);
}

TEST_CASE("On Hopper each recipe reaches the kernels that are meant for it") {
  const Calls plain = calls_of_a_step("qwen3_moe", "none");
  CHECK(plain.cutlass == std::vector{true, true, true, false, false, false});
  CHECK(plain.fused_attention == 4);
  CHECK(plain.fp8 + plain.tiled == 0);

  const Calls dense = calls_of_a_step("qwen3", "none");
  CHECK(dense.bf16 > 0);
  CHECK(dense.float32 == 0);

  // Two layers of seven weights, each with three products. The head's three stay in bfloat16.
  for (const char* recipe : {"fp8_full", "fp8_block", "fp8_delayed"}) {
    const Calls quantized = calls_of_a_step("qwen3", recipe);
    INFO(recipe);
    CHECK(quantized.fp8 + quantized.tiled == 2 * 7 * 3);
    CHECK(quantized.bf16 + quantized.float32 == 3);
  }
  const Calls blocks = calls_of_a_step("qwen3_moe", "fp8_block");
  CHECK(blocks.cutlass == std::vector{false, false, false, true, true, false});
  CHECK(calls_of_a_step("qwen3_moe", "fp8_full").cutlass == std::vector{false, false, false, true, true, true});
}

TEST_CASE("Without fp8 units, their algorithms or the other libraries, a step is much the same") {
  const float usual = calls_of_a_step("qwen3_moe", "fp8_block").loss;
  const auto check = [usual](const emulator::Settings& settings, const char* avoided) {
    const emulator::With machine(settings);
    const Avoiding avoiding(avoided);
    const Calls calls = calls_of_a_step("qwen3_moe", "fp8_block");
    CHECK(calls.fp8 + calls.tiled == 0);
    CHECK(calls.cutlass == std::vector(6, false));
    CHECK(std::abs(calls.loss / usual - 1) < 0.01);
    return calls;
  };
  check({.capability = 80}, "");
  check({.fp8_algorithms = false}, "cutlass");
  CHECK(check({}, "fp8,cutlass,cudnn").fused_attention == 0);
}

TEST_CASE("cuDNN takes the backward pass in parts where its workspace would be too large") {
  // Rows, then heads, then too little: 4 rows of 4 query heads, 2 for each key head, and 16 positions.
  // With 17, the statistics of two heads end between multiples of 16 bytes.
  const auto [positions, mebibytes_per_head, calls] =
      GENERATE(table<int, int, int>({{16, 20, 2}, {16, 70, 8}, {16, 130, 0}, {17, 20, 2}, {17, 70, 0}}));
  const auto gradients = [length = positions](std::int64_t bytes_per_score) {
    const emulator::With machine({.bytes_per_score = bytes_per_score});
    const auto device = make_cuda_device();
    Dice dice(1);
    const auto random = [&](std::int64_t heads, std::int64_t width) {
      std::vector<bfloat16> values(heads * width * 4 * length);
      for (bfloat16& value : values) value = bfloat16(static_cast<float>(dice.between(-8, 8)) / 8);
      return device->upload<bfloat16>(values, {4, length, heads, width});
    };
    const Array q = random(4, 16), k = random(2, 16), v = random(2, 8), out = random(4, 8), grad = random(4, 8),
                dq = random(4, 16), dk = random(2, 16), dv = random(2, 8),
                sums = device->empty(DType::float32, {4, 4, length});
    const kernels::Attention forward{.q = q.view(),
                                     .k = k.view(),
                                     .v = v.view(),
                                     .out = out.view(),
                                     .log_sum_exp = sums.view(),
                                     .segments = {},
                                     .scale = 0.25F};
    device->run(forward);
    emulator::counters().fused_attention = 0;
    device->run(kernels::AttentionGradient{forward, grad.view(), dq.view(), dk.view(), dv.view()});
    std::vector<float> all;
    for (const Array& each : {dq, dk, dv}) {
      for (const bfloat16 value : device->download<bfloat16>(each)) all.push_back(static_cast<float>(value));
    }
    return all;
  };
  const std::vector<float> whole = gradients(2), in_parts = gradients((std::int64_t{mebibytes_per_head} << 20) / 256);
  CHECK(emulator::counters().fused_attention == calls);
  CHECK(largest_error(in_parts, whole) <= (calls > 0 ? 0 : 0x1p-6 * largest_magnitude(whole)));
}

TEST_CASE("Flash attention's products are linear in the length, for packed documents and under a window") {
  const auto [document, keys_before] = GENERATE(table<int, int>({{64, 1 << 20}, {0, 15}}));
  const auto products = [&](std::int64_t length) {
    const auto device = make_cuda_device();
    const auto zeros = [&] { return device->full(DType::bfloat16, {1, length, 1, 8}, 0); };
    const Array x = zeros(), out = zeros(), dq = zeros(), dk = zeros(), dv = zeros();
    const Array sums = device->empty(DType::float32, {1, 1, length});
    std::vector<std::int32_t> ids(length);
    for (int i = 0; document > 0 && i < length; ++i) ids[i] = i / document;
    const Array segments = device->upload<std::int32_t>(ids, {1, length});
    kernels::Attention forward{x.view(), x.view(), x.view(), out.view(), sums.view(), {}, 0, 1, keys_before};
    if (document > 0) forward.segments = segments.view();
    device->synchronize();
    device->reset_peak();
    std::construct_at(&emulator::counters());
    device->run(forward);
    device->run(kernels::AttentionGradient{forward, x.view(), dq.view(), dk.view(), dv.view()});
    CHECK(emulator::counters().copies_to_host == 0);
    device->synchronize();
    CHECK(emulator::counters().lt_multiply_adds == 0);
    CHECK(device->usage().peak_bytes - device->usage().live_bytes <= 5 * length);
    return emulator::counters().warp_products.load();
  };
  const std::int64_t one = products(256), two = products(512), three = products(768);
  CHECK(two > one);
  CHECK(three - two == two - one);
}

TEST_CASE(
    "Under a window, the tiles' GEMMs are linear in the length, and cuDNN gets only a window that hides nothing") {
  const Avoiding avoiding("flash");
  emulator::Counters& counted = emulator::counters();
  const auto multiply_adds = [&](std::int64_t length, std::int64_t keys_before) {
    const auto device = make_cuda_device();
    const auto zeros = [&] { return device->full(DType::bfloat16, {1, length, 1, 8}, 0); };
    const Array x = zeros(), out = zeros(), dq = zeros(), dk = zeros(), dv = zeros();
    const Array sums = device->empty(DType::float32, {1, 1, length});
    const kernels::Attention forward{x.view(), x.view(), x.view(), out.view(), sums.view(), {}, 0, 1, keys_before};
    counted.lt_multiply_adds = counted.fused_attention = 0;
    device->run(forward);
    device->run(kernels::AttentionGradient{forward, x.view(), dq.view(), dk.view(), dv.view()});
    device->synchronize();
    return counted.lt_multiply_adds.load();
  };
  const std::int64_t one = multiply_adds(512, 15), two = multiply_adds(1024, 15), three = multiply_adds(1536, 15);
  CHECK(two > one);
  CHECK(three - two == two - one);
  CHECK(multiply_adds(32, 30) > 0);
  CHECK(counted.fused_attention == 0);
  CHECK(multiply_adds(32, 31) == 0);
  CHECK(counted.fused_attention == 2);
}

TEST_CASE("A host program's choice of GPU stands") {
  const int chosen = GENERATE(0, 2);
  cudaSetDevice(chosen);
  make_cuda_device(1)->synchronize();
  int current = -1;
  cudaGetDevice(&current);
  CHECK(current == chosen);
  cudaSetDevice(0);
}

TEST_CASE("What cannot be a CUDA device is refused with the cause") {
  CHECK_THROWS_WITH(make_cuda_device(8), says("no GPU 8; this process sees 8"));
  {
    const Avoiding avoiding("cutlas");
    CHECK_THROWS_WITH(make_cuda_device(), says("'cutlas' is none of"));
  }
  {
    const emulator::With old({.capability = 75});
    CHECK_THROWS_WITH(make_cuda_device(), says("compute capability 7.5"));
  }
  const emulator::With none({.gpus = 0});
  CHECK(cuda_device_count() == 0);
  CHECK_THROWS_AS(launch({{"data", 2}}, {.device = DeviceKind::cuda}, [](Rank&) {}), InputError);
}

}  // namespace
}  // namespace tessera::test
