// The arrangement that `tessera plan` finds for DeepSeek-V3 on 2,048 GPUs, on eight ranks: pipeline stages, ZeRO-1 over
// `data`, split experts, fp8_block, recomputation and the batch split.
//
//   pipeline TEXT_FILE [STEPS]

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: pipeline TEXT_FILE [STEPS]");
  constexpr int rows = 32, length = 32, microbatches = 4;
  ModelConfig config = find_preset("deepseek3-nano").value();
  config.set("num_hidden_layers", "3");
  const DecoderOptions training{
      .recompute = true, .batch_split = true, .recipe = Recipe::fp8_block(), .pipeline = {.row_length = length}};
  const TokenData text = TokenData::open(argv[1], {.vocabulary = 256, .default_length = length});

  launch({{"stage", 2}, {"data", 2}, {"expert", 2}}, [&](Rank& rank) {
    // Every stage builds the whole model, and gives values only to its own layers.
    const auto model = create_model(rank, config, {.decoder = training});
    initialize(*model, /*seed=*/1);
    AdamW optimizer(*model, {.zero1 = true});

    for (int step = 1, steps = argc > 2 ? std::stoi(argv[2]) : 60; step <= steps; ++step) {
      const TokenBatch batch = text.training_batch(std::int64_t{rows} * (step - 1), rows, /*shuffle_seed=*/1);
      const float loss = accumulate_gradients(*model, batch, microbatches);
      model->finish_step(optimizer.step(3e-3).applied);
      if (rank.is_first() && (step == 1 || step % 20 == 0)) std::printf("step %d: loss %.3f\n", step, loss);
    }
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
