// One optimizer with two groups: a matrix rule of your own on the linear layers, and AdamW on the rest. It trains a
// small model to predict a permutation of its tokens, on one rank and then on four with ZeRO-1.

#include "own_optimizer.hpp"

#include <cmath>
#include <cstdio>
#include <exception>
#include <memory>
#include <tessera/tessera.hpp>

using namespace tessera;

namespace {

constexpr std::int32_t vocabulary = 64, width = 32;

struct Model {
  Parameter<P<"vocab@tensor embed">> embedding, head;
  Parameter<P<"mlp@tensor embed">> up;
  Parameter<P<"embed mlp@tensor">> down;

  explicit Model(Rank& rank)
      : embedding(rank, {vocabulary, width}, {.kind = ParameterKind::table}),
        head(rank, {vocabulary, width}, {.kind = ParameterKind::table}),
        up(rank, {std::int64_t{4} * width, width}),
        down(rank, {width, std::int64_t{4} * width}) {}

  void visit(ParameterVisitor& visitor) const {
    visitor("embedding", embedding);
    visitor("head", head);
    visitor("up", up);
    visitor("down", down);
  }

  template <class Ids>
  auto loss(const Ids& inputs, const Ids& targets) const {
    using Table = P<"vocab@tensor embed | reduced(data)">;
    using Hidden = P<"token@data embed | reduced(tensor)">;
    const auto x = reshard<Hidden>(lookup<float>(embedding.as<Table>(), inputs));
    const auto h = einsum<"token mlp">(x, up.as<P<"mlp@tensor embed | reduced(data)">>());
    const auto y = einsum<Hidden>(silu(h), down.as<P<"embed mlp@tensor | reduced(data)">>());
    return cross_entropy(y, head.as<Table>(), targets) / static_cast<float>(vocabulary);
  }
};

/// Returns the last loss.
float train(Rank& rank) {
  const Model model(rank);
  initialize(model, /*seed=*/1);
  Optimizer optimizer(model,
                      {{.select = is_linear_weight, .rule = std::make_shared<own_optimizer::NewtonSchulz>()},
                       {.rule = std::make_shared<AdamWRule>(), .rate_scale = 2, .weight_decay = 0}},
                      {.zero1 = true});

  std::vector<std::int32_t> ids, successors;
  for (std::int32_t id = 0; id < vocabulary; ++id) {
    ids.push_back(id);
    successors.push_back((7 * id + 3) % vocabulary);
  }
  const auto inputs = distribute<P<"token@data">>(rank, {vocabulary}, ids);
  const auto targets = distribute<P<"token@data">>(rank, {vocabulary}, successors);
  float last = 0;
  for (int step = 1; step <= 10; ++step) {
    const auto loss = model.loss(inputs, targets);
    backward(loss);
    optimizer.step(0.05);
    last = item(loss);  // A collective, so every rank asks.
    if (rank.is_first() && step % 2 == 0) std::printf("step %d: loss %.3f\n", step, last);
  }
  return last;
}

float last_loss_on(const Mesh& mesh) {
  float loss = 0;
  launch(mesh, [&](Rank& rank) {
    const float own = train(rank);
    if (rank.is_first()) loss = own;
  });
  return loss;
}

}  // namespace

int main() try {
  const float alone = last_loss_on({});
  const float sharded = last_loss_on({{"data", 2}, {"tensor", 2}});
  const bool agree = std::abs(alone - sharded) < 1e-3F;
  std::printf("one rank and four %s\n", agree ? "agree" : "differ");
  return agree ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
