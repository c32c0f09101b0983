// Merged products, quantization in one pass, and what a weight keeps for a step.

#include <map>

#include "parameter/parameter_state.hpp"
#include "quant/passes.hpp"
#include "runtime/shape_device.hpp"
#include "tessera/nn/feed_forward.hpp"
#include "tessera/tensor/reduce.hpp"
#include "tessera/train/adamw.hpp"

namespace tessera::test {
namespace {

/// How often each kernel runs during `work`.
std::map<std::string, int> kernels_in(Rank& rank, const std::function<void()>& work) {
  const auto timeline = std::make_shared<Timeline>();
  rank.device().record_to(timeline);
  work();
  rank.device().record_to(nullptr);
  std::map<std::string, int> counts;
  for (const Timeline::Span& span : timeline->spans) ++counts[span.name];
  return counts;
}

TEST_CASE("einsum_each gives what its products give one by one, whichever of its results are used") {
  const Recipe recipe = Recipe::named(GENERATE(from_range(Recipe::names())));
  const bool uses_second = GENERATE(true, false);
  CAPTURE(recipe.name, uses_second);
  const auto run = [&](bool merged) {
    return on_first_rank({{"fsdp", 2}, {"tensor", 2}}, [&](Rank& rank) {
      using Stored = Parameter<P<"n@tensor k@fsdp">>;
      using InUse = P<"n@tensor k | reduced(fsdp)">;
      using Out = P<"m@fsdp n@tensor">;
      // The third is frozen, and has a recipe of its own.
      const std::array weights{Stored(rank, {140, 200}, {.recipe = recipe}), Stored(rank, {6, 200}, {.recipe = recipe}),
                               Stored(rank, {32, 200}, {.recipe = Recipe::fp8_full()})};
      for (std::size_t i = 0; i < weights.size(); ++i) weights[i].initialize(i);
      weights[2].set_trainable(false);
      const auto x = track(random_normal<float, P<"m@fsdp k | reduced(tensor)">>(rank, {48, 200}, 7));
      const auto one = [&](std::size_t i) { return einsum<Out>(x, weights[i].as<InUse>()); };
      const auto all = std::tuple(weights[0].as<InUse>(), weights[1].as<InUse>(), weights[2].as<InUse>());
      const auto [a, b, c] = merged ? einsum_each<Out, Out, Out>(x, all) : std::tuple{one(0), one(1), one(2)};
      const auto score = [](const auto& y) { return sum<P<"">>(y * y); };
      const Gradients gradients = backward(uses_second ? score(a) + score(b) + score(c) : score(a) + score(c));
      return std::array{to_vector(a),
                        to_vector(b),
                        to_vector(c),
                        to_vector(weights[0].gradient()),
                        to_vector(weights[1].gradient()),
                        to_vector(gradients[x])};
    });
  };
  const auto merged = run(true), apart = run(false);
  for (std::size_t i = 0; i < 5; ++i) CHECK((merged[i] == apart[i]));
  CHECK(largest_error(merged[5], apart[5]) <=
        1e-6 * largest_magnitude(apart[5]));  // Its terms are added in another order.
  CHECK((largest_magnitude(merged[4]) > 0) == uses_second);
}

TEST_CASE("A feed-forward block in fp8 reads each tensor once to quantize it, and never stores its SwiGLU") {
  const Recipe recipe = GENERATE(Recipe::fp8_block(), Recipe::fp8_full());
  Rank rank = Rank::dry_run({});
  const FeedForward<bfloat16> block(rank, 256, 512, {.recipe = recipe});
  initialize(block, 1);
  const auto x = track(zeros<bfloat16, BlockInputSpec<DefaultRules>>(rank, {2, 128, 256}));
  const auto pass = [&] {
    const auto y = block(x);
    backward(y, detach(y));
  };
  std::map<std::string, int> first = kernels_in(rank, pass), second = kernels_in(rank, pass);
  CHECK(first["Encode"] == 3 + 2 + 3);  // The weights, the two inputs, and the three gradients.
  CHECK(second["Encode"] == 2 + 3);
  CHECK(first["BlockStatistic"] + first["Quantize"] + first["SwiGlu"] + first["Binary"] == 0);
  CHECK(first["MergedGemm"] == 3);
  CHECK(first["Gemm"] == 3);
}

TEST_CASE("The optimizer's own pass makes the working copy that the next step uses") {
  Rank rank;
  const Parameter<P<"n k">> weight(rank, {40, 30});
  weight.initialize(1);
  AdamW optimizer(std::vector<NamedParameter>{{"weight", weight}});
  const auto x = random_normal<bfloat16, P<"m k">>(rank, {20, 30}, 2);
  const auto multiply = [&] { return einsum<"m n">(x, weight.as<P<"n k">>()); };
  const auto y = multiply();
  backward(y, detach(y));
  CHECK(kernels_in(rank, [&] {
          optimizer.step(0.1);
          multiply();
        })["Copy"] == 0);
  const std::vector<float> after = to_vector(cast<float>(multiply()));
  CHECK((after != to_vector(cast<float>(y))));
  weight.assign(weight.value());  // The copy is then made anew.
  CHECK((after == to_vector(cast<float>(multiply()))));

  for (const bool was_multiplied : {true, false}) {
    backward(sum<"n k">(weight.value()));
    optimizer.step(0.1);
    CHECK((weight.state().footprint().working_copies > 0) == was_multiplied);
  }
}

TEST_CASE("Of merged products, one with nothing to differentiate is not recorded") {
  Rank rank;
  const Parameter<P<"n k">> trained(rank, {4, 3}), frozen(rank, {4, 3});
  trained.initialize(1);
  frozen.initialize(2);
  frozen.set_trainable(false);
  const auto [y, z] = einsum_each<P<"m n">, P<"m n">>(random_normal<float, P<"m k">>(rank, {2, 3}, 3),
                                                      std::make_tuple(trained.as<P<"n k">>(), frozen.as<P<"n k">>()));
  CHECK(y.untyped().node());
  CHECK(!z.untyped().node());
}

TEST_CASE("For tensor cores a weight's codes are transposed, so both products read them along k") {
  class Recorder final : public detail::ShapeDevice {
   public:
    detail::DevicePreferences preferences() const override { return detail::gpu_preferences; }
    void execute(const detail::kernels::Kernel& kernel) override {
      if (const auto* gemm = std::get_if<detail::kernels::Gemm>(&kernel))
        along_k.push_back(gemm->b.values.strides[0] == 1);
    }
    std::vector<bool> along_k;
  };
  struct Alone final : detail::Transport {
    std::unique_ptr<detail::Request> start(detail::Exchange /*exchange*/, Device& /*device*/) override {
      return nullptr;
    }
  };
  Rank rank(Mesh(), 0, std::make_unique<Recorder>(), std::make_unique<Alone>());
  const Parameter<P<"n k">> weight(rank, {256, 384}, {.recipe = GENERATE(Recipe::fp8_block(), Recipe::fp8_full())});
  weight.initialize(1);
  weight.set_trainable(false);
  const auto x = track(zeros<bfloat16, P<"m k">>(rank, {128, 384}));
  const auto pass = [&] {
    const auto y = einsum<"m n">(x, weight.as<P<"n k">>());
    backward(y, detach(y));
  };
  const auto held = [&] { return weight.state().footprint().working_copies; };
  CHECK(kernels_in(rank, pass)["Copy"] == 1);
  const std::int64_t upright = held();
  CHECK(kernels_in(rank, pass)["Copy"] == 1);
  CHECK(held() == upright + 256 * 384);  // Only a weight that serves several passes keeps them.
  CHECK(kernels_in(rank, pass)["Copy"] == 0);
  CHECK(static_cast<Recorder&>(rank.device()).along_k == std::vector(6, true));
}

}  // namespace
}  // namespace tessera::test
