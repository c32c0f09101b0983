// Whole models on GPUs, emulated or real: against transformers, and against the CPU.

#include <cmath>
#include <numeric>

#include "cuda/device.hpp"
#include "generate/decoding_batch.hpp"
#include "models/golden_case.hpp"
#include "support/catch.hpp"
#include "support/narrow_types.hpp"
#include "support/ranks.hpp"

namespace tessera::test {
namespace {

/// What `program` returns on the first rank.
template <class Program>
auto on(DeviceKind device, const Mesh& mesh, const Program& program) {
  std::invoke_result_t<const Program&, Rank&> result{};
  launch(mesh, {.threads = 1, .deadline = Deadline(120), .device = device}, [&](Rank& rank) {
    auto own = program(rank);
    if (rank.is_first()) result = std::move(own);
  });
  return result;
}

/// The loss, every gradient, their norm, and the loss after the update.
std::vector<float> one_step(DeviceKind device, const Mesh& mesh, const GoldenCase& golden,
                            const ModelOptions& options) {
  return on(device, mesh, [&](Rank& rank) {
    const auto model = load_model(rank, golden.folder, options);
    std::vector found{accumulate_gradients(*model, golden.data.batch(0, 8))};
    for (const NamedParameter& entry : ParameterList(*model)) {
      if (entry.parameter.trainable())
        std::ranges::copy(to_vector(entry.parameter.gradient()), std::back_inserter(found));
    }
    const auto step = AdamW(*model).step(1e-3);
    model->finish_step(step.applied);
    found.push_back(step.grad_norm);
    found.push_back(accumulate_gradients(*model, golden.data.batch(0, 8)));
    return found;
  });
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  REQUIRE(a.size() == b.size());
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
  return std::sqrt(squares);
}

TEST_CASE("On GPUs, evaluation, greedy ids and eight training steps match transformers") {
  const auto [name, axes] = GENERATE(table<const char*, const char*>({{"qwen3", "data=1"},
                                                                      {"deepseek_v3", "data=1"},
                                                                      {"qwen3_5_moe", "data=1"},
                                                                      {"qwen3_5_moe", "fsdp=2,context=2"}}));
  const GoldenCase golden(name);
  const Mesh mesh = Mesh::parse(axes);
  if (!has_room_for(mesh)) {
    WARN("there are too few GPUs for " << axes);
    return;
  }
  INFO(name << " on " << axes);
  std::vector<std::int32_t> prompt, greedy, wanted;
  for (const Json& id : at(golden.results, "prompt").items) prompt.push_back(std::stoi(id.text));
  for (const Json& id : at(golden.results, "greedy").items) wanted.push_back(std::stoi(id.text));
  std::vector<float> losses, norms;
  const double loss = on(DeviceKind::cuda, mesh, [&](Rank& rank) {
    const auto model = load_model(rank, golden.folder);
    const double mean = evaluate(*model, golden.data, 32).loss;
    const std::vector<std::int32_t> ids = generate(*model, prompt, {.max_tokens = 16});
    if (rank.is_first()) greedy = ids;
    AdamW optimizer(*model);
    for (std::int64_t step = 0; step < 8; ++step) {
      const float step_loss = accumulate_gradients(*model, golden.data.batch(8 * step, 8)),
                  norm = optimizer.step(1e-3).grad_norm;
      if (rank.is_first()) losses.push_back(step_loss);
      if (rank.is_first()) norms.push_back(norm);
    }
    return mean;
  });
  CHECK(std::abs(loss - number(at(golden.results, "eval_loss"))) <= 5e-5);
  CHECK(greedy == wanted);
  for (std::size_t step = 0; step < 8; ++step) {
    CHECK(std::abs(losses[step] - number(at(golden.results, "train_loss").items[step])) <= 5e-4);
    CHECK(std::abs(norms[step] / number(at(golden.results, "grad_norm").items[step]) - 1) <= 1e-3);
  }
}

TEST_CASE("On GPUs, a batch of prompts gets the greedy ids that each gets alone on the CPU") {
  const GoldenCase golden(GENERATE("gemma3", "deepseek_v3", "qwen3_5_moe"));
  INFO(golden.folder);
  const std::vector<std::vector<std::int32_t>> prompts{{5, 9, 2}, {7}, {3, 1, 4, 1, 5, 9, 2, 6, 5}, {8, 8}};
  const auto answers = [&](DeviceKind device, std::int64_t batch) {
    return on(device, {}, [&](Rank& rank) {
      const auto model = load_model(rank, golden.folder);
      return std::pair(detail::keeps_sequences_apart(*model),
                       generate_batch(*model, prompts, {.max_tokens = 4}, batch));
    });
  };
  CHECK(answers(DeviceKind::cuda, 3) == std::pair(true, answers(DeviceKind::cpu, 1).second));
}

TEST_CASE("On GPUs, an FP8 checkpoint gives transformers' loss") {
  const GoldenCase golden("qwen3_5_moe_fp8");
  const double loss = on(DeviceKind::cuda, {},
                         [&](Rank& rank) { return evaluate(*load_model(rank, golden.folder), golden.data, 32).loss; });
  CHECK(std::abs(loss - number(at(golden.results, "eval_loss"))) <= 5e-5);
}

TEST_CASE("On GPUs, each recipe's three products give the CPU's results") {
  const std::string name = GENERATE(from_range(Recipe::names()));
  const bool grouped = GENERATE(false, true);
  CAPTURE(name, grouped);
  const auto passes = [&](Rank& rank) {
    Dice dice(1);
    const auto random = [&]<class Spec>(Spec /*layout*/, const Shape& shape) {
      std::vector<float> values(element_count(sizes(shape)));
      for (float& value : values) value = value_of(dice.code(DType::float32), DType::float32);
      return track(distribute<Spec>(rank, shape, values));
    };
    Recipe recipe = Recipe::named(name);
    if (recipe.needs_history()) recipe.history = std::make_shared<AmaxHistory>(rank, 4);
    const auto x = random(P<"m k">(), {300, 200});
    const auto all_of = [&](const auto& w, const auto& out) {
      const Gradients gradients = backward(out, detach(random(P<"m n">(), {300, 136})));
      return std::array{to_vector(out), to_vector(gradients[x]), to_vector(gradients[w])};
    };
    const auto matrix = random(P<"n k">(), {136, 200});
    if (!grouped) return all_of(matrix, einsum<"m n">(x, matrix, recipe));
    const auto stack = random(P<"g n k">(), {3, 136, 200});
    return all_of(stack, gmm(x, stack, distribute<P<"g">>(rank, {3}, std::vector{130, 0, 170}), recipe));
  };
  const auto found = on(DeviceKind::cuda, {}, passes), on_cpu = on(DeviceKind::cpu, {}, passes);
  for (std::size_t pass = 0; pass < 3; ++pass) {
    INFO("pass " << pass);
    // One other code would make a difference of about a thousandth, which the emulator's sums resolve.
    CHECK(largest_error(found[pass], on_cpu[pass]) <=
          summation_error(DType::e4m3, DType::e4m3) * largest_magnitude(on_cpu[pass]));
  }
}

TEST_CASE("On GPUs, a quantized step gives the CPU's losses and gradients") {
  const auto [recipe, axes] = GENERATE(table<const char*, const char*>({{"fp8_full", "data=1"},
                                                                        {"fp8_block", "data=1"},
                                                                        {"fp8_block", "expert=2,tensor=2"},
                                                                        {"fp8_block", "fsdp=2"},
                                                                        {"fp8_delayed", "data=1"},
                                                                        {"fp8_weight_only", "data=1"},
                                                                        {"int8", "data=1"},
                                                                        {"aqt_int8", "data=1"}}));
  const GoldenCase golden("qwen3_moe");
  const Mesh mesh = Mesh::parse(axes);
  if (!has_room_for(mesh)) {
    WARN("there are too few GPUs for " << axes);
    return;
  }
  INFO(recipe << " on " << axes);
  const ModelOptions options{.decoder = {.recipe = Recipe::named(recipe)}};
  const std::vector<float> on_cpu = one_step(DeviceKind::cpu, mesh, golden, options);
  const std::vector<float> plain = one_step(DeviceKind::cpu, mesh, golden, {}),
                           found = one_step(DeviceKind::cuda, mesh, golden, options);
  const double of_quantizing = distance(on_cpu, plain);
  // Sums in another order move a few values across a rounding boundary, and those move more. Two passes that rounded
  // independently, as the coarser sums of real fp8 units make them, would be the root of 2 times as far apart.
  const double share = summation_error(DType::e4m3, DType::e4m3) < 1e-5 ? 0.5 : 2;
  CHECK(distance(found, on_cpu) <= share * of_quantizing);
  CHECK(distance(found, plain) >= of_quantizing / 2);
}

TEST_CASE("On GPUs, products that add to the gradients give the sum of separate passes") {
  const auto [recipe, axes] = GENERATE(table<const char*, const char*>(
      {{"none", "data=1"}, {"fp8_block", "data=1"}, {"none", "data=2"}, {"none", "fsdp=2"}}));
  const Mesh mesh = Mesh::parse(axes);
  if (!has_room_for(mesh)) {
    WARN("there are too few GPUs for " << axes);
    return;
  }
  INFO(recipe << " on " << axes);
  const GoldenCase golden("qwen3_moe");
  const auto [first, second, both] = on(DeviceKind::cuda, mesh, [&](Rank& rank) {
    const auto model =
        load_model(rank, golden.folder, {.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}});
    const ParameterList parameters(*model);
    const auto gradients_of = [&](const std::vector<std::int64_t>& batches) {
      for (const std::int64_t batch : batches) accumulate_gradients(*model, golden.data.batch(2 * batch, 2));
      std::vector<float> all;
      for (const NamedParameter& entry : parameters) {
        std::ranges::copy(to_vector(entry.parameter.gradient()), std::back_inserter(all));
        entry.parameter.clear_gradient();
      }
      return all;
    };
    return std::array{gradients_of({0}), gradients_of({1}), gradients_of({0, 1})};
  });
  std::vector<float> sum(first.size());
  std::ranges::transform(first, second, sum.begin(), std::plus());
  CHECK(largest_error(both, sum) <= 1e-5 * largest_magnitude(sum));
}

TEST_CASE("On Hopper, a step takes every fast route and no slow one") {
  const bool packed = GENERATE(false, true);
  launch({}, {.device = DeviceKind::cuda}, [packed](Rank& rank) {
    const detail::cuda::Context& context = dynamic_cast<detail::cuda::CudaDevice&>(rank.device()).context();
    if (context.capability != 90) {
      WARN("this GPU is not a Hopper");
      return;
    }
    const GoldenCase golden("qwen3_moe");
    TokenBatch batch = golden.data.batch(0, 2);
    if (packed) batch.segments.assign(batch.inputs.size(), 1);
    const ModelOptions options{.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named("fp8_block")}};
    accumulate_gradients(*load_model(rank, golden.folder, options), batch);
    for (const Fallback& fallback : rank.device().fallbacks()) FAIL_CHECK(fallback.cause);
    // Two layers, each with four dense weights and three stacks, and three products for each of those.
    CHECK(context.routes->fp8 == 2 * 4 * 3);
    // The gate and up stacks share a launch for their result, and for their own gradient.
    CHECK(context.routes->cutlass == 2 * (3 * 3 - 2));
    CHECK((packed ? context.routes->flash : context.routes->cudnn) == 2 * 2);
  });
}

TEST_CASE("On GPUs, bfloat16 is about as near to float32 as on the CPU, and repeats") {
  const auto [name, recipe] = GENERATE(table<const char*, const char*>(
      {{"qwen3", "none"}, {"qwen3_moe", "none"}, {"qwen3_moe", "fp8_block"}, {"qwen3_5_moe", "none"}}));
  const GoldenCase golden(name);
  INFO(name << " under " << recipe);
  const ModelOptions options{.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}};
  const std::vector<float> exact = one_step(DeviceKind::cpu, {}, golden, {}),
                           found = one_step(DeviceKind::cuda, {}, golden, options);
  CHECK(distance(found, exact) <= 2 * distance(one_step(DeviceKind::cpu, {}, golden, options), exact));
  CHECK((one_step(DeviceKind::cuda, {}, golden, options) == found));
}

/// Has no kernels for a GPU.
struct Cube {
  using Inputs = Layouts<P<"row">>;
  using Output = P<"row">;

  Shape shape(const Shape& x) const { return x; }
  void forward(const Shard<const float>& x, const Shard<float>& y) const {
    std::ranges::transform(x.elements, y.elements.begin(), [](float value) { return value * value * value; });
  }
  void backward(const Shard<const float>& x, const Shard<const float>& dy, const Shard<float>& dx) const {
    for (std::size_t i = 0; i < x.elements.size(); ++i)
      dx.elements[i] += 3 * x.elements[i] * x.elements[i] * dy.elements[i];
  }
};

/// Has none for a CPU.
struct OnlyOnGpus {
  using Inputs = Layouts<P<"row">>;
  using Output = P<"row">;

  Shape shape(const Shape& x) const { return x; }
  void forward_cuda(CudaStream /*stream*/, const Shard<const float>& /*x*/, const Shard<float>& /*y*/) const {}
  void backward_cuda(CudaStream /*stream*/, const Shard<const float>& /*x*/, const Shard<const float>& /*dy*/,
                     const Shard<float>& /*dx*/) const {}
};

TEST_CASE("A user's operation for the CPU runs on a GPU's tensors, and one for GPUs is refused on a CPU") {
  const auto found = on(DeviceKind::cuda, {}, [](Rank& rank) {
    const auto x = track(distribute<P<"row">>(rank, {3}, std::vector<float>{1, 2, 3}));
    const auto cubes = apply_operation(Cube{}, x);
    return std::pair(to_vector(cubes), to_vector(backward(sum<"row">(cubes))[x]));
  });
  CHECK(found.first == std::vector<float>{1, 8, 27});
  CHECK(found.second == std::vector<float>{3, 12, 27});
  Rank rank;
  CHECK_THROWS_WITH(apply_operation(OnlyOnGpus{}, distribute<P<"row">>(rank, {1}, std::vector<float>{1})),
                    says("only CUDA kernels"));
}

TEST_CASE("A GPU that is out of memory names the size, and goes on") {
  const auto device = make_device(1);
  CHECK_THROWS_AS(device->empty(DType::float32, {std::int64_t{1} << 38}), OutOfMemory);
  CHECK_THROWS_WITH(device->empty(DType::float32, {std::int64_t{1} << 38}),
                    says("asked for 1099511627776 bytes (1024.00 GiB)"));
  CHECK(device->download<float>(device->full(DType::float32, {2}, 3)) == std::vector<float>{3, 3});
}

TEST_CASE("Copies longer than all the pinned buffers arrive whole") {
  const auto device = make_device(1);
  std::vector<std::int32_t> values(6'000'001);
  std::iota(values.begin(), values.end(), 0);
  const Array first = device->upload<std::int32_t>(std::span(values).first(5), {5});
  CHECK((device->download<std::int32_t>(device->upload<std::int32_t>(values, {std::ssize(values)})) == values));
  CHECK(device->download<std::int32_t>(first) == std::vector{0, 1, 2, 3, 4});
}

}  // namespace
}  // namespace tessera::test
