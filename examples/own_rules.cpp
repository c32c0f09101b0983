// Logical rules of your own place a shipped model differently, with no change to its source.

#include <cmath>
#include <cstdio>
#include <tessera/tessera.hpp>

using namespace tessera;

/// MaxText's choice: the residual stream is split along its width, and so are the norms' scales.
struct WidthSplitRules : DefaultRules {
  static constexpr std::string_view stored = "heads@tensor kv@tensor mlp@tensor vocab@tensor norm@tensor embed@fsdp";
  static constexpr std::string_view stream = "batch@(data,fsdp,expert) length@context embed@tensor";
};

template <class Rules>
float report(Rank& rank, const TokenBatch& batch, const char* label) {
  const Qwen3<float, Rules> model(rank, DenseConfig{.layers = 2});
  initialize(model, /*seed=*/1);
  const float loss = accumulate_gradients(model, batch);
  const Layout scale = ParameterList(model).at("model.layers.0.self_attn.q_norm.weight").layout();
  if (rank.is_first()) std::printf("%s rules: loss %.4f, with q_norm as [%s]\n", label, loss, to_string(scale).c_str());
  return loss;
}

int main() {
  const TokenBatch batch = TokenData::synthetic({.vocabulary = 256, .length = 16}).batch(0, 4);

  launch({{"fsdp", 2}, {"tensor", 2}}, [&](Rank& rank) {
    const float usual = report<DefaultRules>(rank, batch, "default");
    const float own = report<WidthSplitRules>(rank, batch, "own");
    if (rank.is_first()) std::printf("the losses %s\n", std::abs(usual - own) < 1e-5F ? "agree" : "differ");
  });
}
