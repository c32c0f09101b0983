// A small DeepSeek-V3 on expert=2,tensor=2: fp8, the batch split, the router's bias and multi-token prediction.
//
//   deepseek TEXT_FILE [STEPS]

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: deepseek TEXT_FILE [STEPS]");
  ModelConfig config = find_preset("deepseek3-nano").value();
  config.set("num_hidden_layers", "2");
  config.set("num_nextn_predict_layers", "1");
  const DecoderOptions training{
      .batch_split = true, .fp8_dispatch = true, .bias_rate = 1e-3F, .prediction_weight = 0.1F};

  launch({{"expert", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const auto model = create_model(rank, config, {.decoder = training});
    initialize(*model, /*seed=*/1);
    quantize(*model, Recipe::fp8_full());
    AdamW optimizer(*model);

    const TokenData text = TokenData::open(argv[1], {.vocabulary = 256, .default_length = 64});
    for (int step = 1, steps = argc > 2 ? std::stoi(argv[2]) : 200; step <= steps; ++step) {
      const TokenBatch batch = text.training_batch(std::int64_t{8} * (step - 1), 8, /*shuffle_seed=*/1);
      const float loss = accumulate_gradients(*model, batch);
      model->finish_step(optimizer.step(3e-3).applied);  // Moves the routers' biases.
      if (rank.is_first() && (step == 1 || step % 20 == 0)) std::printf("step %d: loss %.3f\n", step, loss);
    }
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
