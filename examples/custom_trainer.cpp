// A model and a training loop of your own: a small byte-level transformer, in fp8, on data=2,tensor=2.
//
//   custom_trainer TEXT_FILE [STEPS]

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

// The layouts are written out here. With `Stored`, `InUse` and `Shared`, logical rules would choose them.
using Tokens = P<"batch@data length">;
using Stream = P<"batch@data length embed">;
using BlockInput = P<"batch@data length embed | reduced(tensor)">;

struct Model {
  static constexpr std::int64_t width = 64;

  Parameter<P<"vocab@tensor embed">> embedding;
  Parameter<P<"mlp@tensor embed">> up;
  Parameter<P<"embed mlp@tensor">> down;
  RmsNorm<DefaultRules, "embed"> attention_norm, mlp_norm, final_norm;
  SelfAttention<float> attention;

  explicit Model(Rank& rank)
      : embedding(rank, {256, width}, {.kind = ParameterKind::table}),
        up(rank, {4 * width, width}),
        down(rank, {width, 4 * width}),
        attention_norm(rank, width, 1e-6F),
        mlp_norm(rank, width, 1e-6F),
        final_norm(rank, width, 1e-6F),
        attention(rank, {.width = width, .heads = 4, .kv_heads = 1, .head_dim = 16}) {}

  void visit(ParameterVisitor& visitor) const {
    visitor("embedding", embedding);
    visitor("up", up);
    visitor("down", down);
    visitor("attention_norm", attention_norm);
    visitor("mlp_norm", mlp_norm);
    visitor("final_norm", final_norm);
    visitor("attention", attention);
  }

  auto loss(Rank& rank, const TokenBatch& batch) const {
    const auto inputs = distribute<Tokens>(rank, {batch.rows, batch.length}, batch.inputs);
    const auto targets = distribute<Tokens>(rank, {batch.rows, batch.length}, batch.targets);
    const auto table = embedding.as<P<"vocab@tensor embed | reduced(data)">>();

    auto x = reshard<Stream>(lookup<float>(table, inputs));
    x = x + reshard<Stream>(attention(reshard<BlockInputSpec<DefaultRules>>(attention_norm(x))));
    const auto hidden =
        einsum<"batch length mlp">(reshard<BlockInput>(mlp_norm(x)), up.as<P<"mlp@tensor embed | reduced(data)">>());
    x = x + einsum<Stream>(silu(hidden), down.as<P<"embed mlp@tensor | reduced(data)">>());  // An all-reduce.
    return cross_entropy(reshard<BlockInput>(final_norm(x)), table, targets) /
           static_cast<float>(batch.counted_targets());
  }
};

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: custom_trainer TEXT_FILE [STEPS]");
  const TokenData text = TokenData::open(argv[1], {.vocabulary = 256, .default_length = 64});
  const int steps = argc > 2 ? std::stoi(argv[2]) : 200;

  launch({{"data", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const Model model(rank);
    initialize(model, /*seed=*/1);
    quantize(model, Recipe::fp8_full());
    AdamW optimizer(model);
    const Schedule schedule = Schedule::cosine(5e-3, steps);

    for (std::int64_t step = 1; step <= steps; ++step) {
      const auto loss = model.loss(rank, text.training_batch(8 * (step - 1), 8, /*shuffle_seed=*/1));
      backward(loss);
      optimizer.step(schedule.rate(step));
      const float value = item(loss);  // A collective, so every rank asks.
      if (rank.is_first() && (step == 1 || step % 20 == 0))
        std::printf("step %d: loss %.3f\n", static_cast<int>(step), value);
    }
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
