// In auto mode a tensor carries its layout at run time, and operations reshard as they need to.

#include <cstdio>
#include <tessera/tessera.hpp>

using namespace tessera;

/// One model source serves both modes: only the rules differ.
template <class Rules>
float loss_under(Rank& rank, const TokenBatch& batch) {
  const Qwen3<float, Rules> model(rank, DenseConfig{.layers = 2});
  initialize(model, /*seed=*/1);
  return item(model.summed_loss(batch));
}

int main() {
  const TokenBatch batch = TokenData::synthetic({.vocabulary = 256, .length = 16}).batch(0, 4);

  launch({{"fsdp", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const ShardedTensor<float, Auto> q = random_normal<float, P<"heads@tensor head_dim">>(rank, {4, 16}, 1);
    const auto scale = random_normal<float, P<"head_dim@tensor">>(rank, {16}, 2);
    const auto product = q * scale;  // Explicit mode refuses this. Here the scale is gathered.
    const auto typed = checked<P<"heads@tensor head_dim">>(product);  // Moves nothing, and throws if that is untrue.

    const bool same = loss_under<DefaultRules>(rank, batch) == loss_under<AutoRules<>>(rank, batch);
    if (rank.is_first())
      std::printf("the product is [%s], and the losses %s\n", to_string(typed.layout()).c_str(),
                  same ? "agree" : "differ");
  });
}
