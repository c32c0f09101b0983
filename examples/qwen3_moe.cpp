// Qwen3-MoE with its experts spread over two ranks, learning the bytes of a text under a balance loss.
//
//   qwen3_moe TEXT_FILE [STEPS]

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/tessera.hpp>

using namespace tessera;

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: qwen3_moe TEXT_FILE [STEPS]");
  const TokenData text = TokenData::open(argv[1], {.vocabulary = 256, .default_length = 64});
  const int steps = argc > 2 ? std::stoi(argv[2]) : 200;
  const Qwen3MoeConfig config{.base = {.layers = 2},
                              .experts = {.router = {.experts = 8, .top_k = 2}, .expert_width = 64}};

  launch({{"expert", 2}}, [&](Rank& rank) {
    const Qwen3Moe<float> model(rank, config, {.balance_weight = 0.01F});
    initialize(model, /*seed=*/1);
    AdamW optimizer(model);
    for (std::int64_t step = 1; step <= steps; ++step) {
      const float loss = accumulate_gradients(model, text.training_batch(8 * (step - 1), 8, /*shuffle_seed=*/1));
      const std::vector<ExpertLoad> loads = model.finish_step(optimizer.step(3e-3).applied);
      if (!rank.is_first() || (step > 1 && step % 20 != 0)) continue;
      std::printf("step %d: loss %.3f, tokens per expert", static_cast<int>(step), loss);
      for (const std::int64_t count : loads.back()) std::printf(" %d", static_cast<int>(count));
      std::printf("\n");
    }
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
