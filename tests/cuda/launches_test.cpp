// What one layer costs at its real widths: launches, where a call of cuBLASLt, CUTLASS or cuDNN counts as one, and the
// bytes that are moved outside products.

#include <map>

#include "emulator/emulator.hpp"
#include "models/golden_case.hpp"
#include "runtime/kernel_costs.hpp"
#include "runtime/shape_device.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

namespace kernels = detail::kernels;

struct Cost {
  std::map<std::string, std::int64_t> launches;  ///< By kind of kernel.
  double bytes = 0;

  std::int64_t all_launches() const {
    std::int64_t all = 0;
    for (const auto& [name, count] : launches) all += count;
    return all;
  }
  Cost without(const Cost& other) const {
    Cost rest{launches, bytes - other.bytes};
    for (const auto& [name, count] : other.launches) rest.launches[name] -= count;
    return rest;
  }
};

/// An emulated GPU, with what its kernels cost. Their scratch memory counts as written and read.
class MeteredGpu final : public Device {
 public:
  explicit MeteredGpu(Cost& cost) : cost_(cost) {}

  std::string_view name() const override { return gpu_->name(); }
  detail::DevicePreferences preferences() const override { return gpu_->preferences(); }
  std::vector<Fallback> fallbacks() const override { return gpu_->fallbacks(); }

 private:
  std::shared_ptr<std::byte> allocate(std::int64_t bytes) override {
    const auto array = std::make_shared<Array>(gpu_->empty(DType::int8, {bytes}));
    return {array, array->view().data()};
  }
  void copy_in(std::span<const std::byte> /*from*/, const detail::View& /*to*/) override {}
  void copy_out(const detail::View& /*from*/, std::span<std::byte> to) override { std::ranges::fill(to, std::byte{}); }
  void execute(const kernels::Kernel& kernel) override {
    gpu_->reset_peak();
    const DeviceUsage before = gpu_->usage();
    const std::int64_t launched = emulator::counters().launches;
    gpu_->run(kernel);
    const DeviceUsage after = gpu_->usage();
    cost_.launches[std::string(detail::name_of(kernel))] += emulator::counters().launches - launched;
    if (after.product_flops > before.product_flops) return;
    cost_.bytes += detail::operand_bytes(kernel) + 2 * static_cast<double>(after.peak_bytes - before.live_bytes);
  }

  std::unique_ptr<Device> gpu_ = make_cuda_device();
  Cost& cost_;
};

/// A step of two microbatches, each of 4 rows of 4,096 tokens.
struct StepCost {
  Cost first;  ///< Its passes also quantize the weights.
  Cost later, optimizer;
};

StepCost cost_of_a_layer(const char* preset, const char* recipe, bool packed = false) {
  const emulator::With idle({.memory_bytes = std::int64_t{80} << 30, .computes = false, .multiprocessors = 132});
  TokenBatch batch = random_batch(4, 4096);
  if (packed) batch.segments.assign(batch.inputs.size(), 1);
  const auto cost_with = [&](const char* layers) {
    ModelConfig config = find_preset(preset).value();
    config.set("num_hidden_layers", layers);
    config.set("vocab_size", "256");
    Cost cost;
    Rank rank({}, 0, std::make_unique<MeteredGpu>(cost), nullptr);
    const auto model =
        create_model(rank, config, {.compute = DType::bfloat16, .decoder = {.recipe = Recipe::named(recipe)}});
    initialize(*model, 1);
    AdamW optimizer(*model);
    StepCost step;
    for (int steps = 0; steps < 2; ++steps) {
      cost = {};
      for (Cost* pass : {&step.first, &step.later}) {
        accumulate_gradients(*model, batch);
        *pass = std::exchange(cost, {});
      }
      model->finish_step(optimizer.step(1e-3).applied);
      step.optimizer = cost;
    }
    CHECK(rank.device().fallbacks().empty());
    return step;
  };
  const StepCost two = cost_with("2"), one = cost_with("1");
  return {two.first.without(one.first), two.later.without(one.later), two.optimizer.without(one.optimizer)};
}

TEST_CASE("A layer starts few kernels") {
  const auto [preset, recipe, packed, first, later] = GENERATE(table<const char*, const char*, bool, int, int>({
      {"qwen3-0.6b", "none", false, 38, 42},
      {"qwen3-0.6b", "none", true, 42, 46},
      {"qwen3-0.6b", "fp8_block", false, 67, 57},
      {"qwen3-30b-a3b", "none", false, 77, 82},
      {"qwen3-30b-a3b", "fp8_block", false, 106, 97},
      {"qwen3-30b-a3b", "fp8_full", false, 129, 110},
  }));
  const StepCost cost = cost_of_a_layer(preset, recipe, packed);
  std::string kinds;
  for (const auto& [name, count] : cost.first.launches)
    kinds += count > 0 ? name + ' ' + std::to_string(count) + ", " : "";
  CAPTURE(preset, recipe, packed, kinds);
  CHECK(cost.first.all_launches() == first);
  CHECK(cost.later.all_launches() == later);
  // Only a router's counts are copied for each layer.
  CHECK(cost.optimizer.all_launches() == (cost.first.launches.contains("TopK") ? 1 : 0));
}

TEST_CASE("Under fp8_block a layer of Qwen3-8B moves less than unfused bfloat16 kernels would") {
  constexpr double width = 4096, queries_and_keys = 4096 + 1024, mlp = 12288, tokens = 4 * 4096;
  constexpr double parameters = width * (2 * queries_and_keys + 3 * mlp);
  constexpr double unfused = (70 * width + 22 * queries_and_keys + 16 * mlp) * tokens + 38 * parameters;
  const StepCost cost = cost_of_a_layer("qwen3-8b", "fp8_block");
  CHECK((cost.first.bytes + cost.optimizer.bytes) / unfused <= 0.9);
  CHECK(cost.optimizer.bytes >= 32 * parameters);
}

}  // namespace
}  // namespace tessera::test
