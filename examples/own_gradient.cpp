// Two functions with gradients of their own: a straight-through estimator, and a log-softmax with two outputs.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <tessera/tensor.hpp>

using namespace tessera;

using Logits = ShardedTensor<float, P<"batch@data vocab@tensor">>;
using PerRow = ShardedTensor<float, P<"batch@data">>;

struct Round {
  void forward(const Shard<const float>& x, const Shard<float>& y) const {
    std::ranges::transform(x.elements, y.elements.begin(), [](float value) { return std::round(value); });
  }
};

/// Rounds, and passes the gradient on as if it had not. It saves nothing, and takes any layout.
const auto round_through =
    custom_vjp([](const auto& x) { return apply_elementwise(Round{}, x); }, [](const auto& dy) { return dy; });

/// The log-probabilities, and the log-sum-exp that a z-loss needs.
std::tuple<Logits, PerRow> normalize(const Logits& x) {
  const PerRow peak = max<"vocab">(x);
  const PerRow log_total = peak + log(sum<"vocab">(exp(x - peak)));
  return {x - log_total, log_total};
}

/// The same, but it keeps only its input and one number a row for the backward pass.
const auto lean_normalize = custom_vjp(
    [](const Logits& x) {
      const auto outputs = normalize(x);
      return saving(outputs, x, std::get<1>(outputs));
    },
    [](const Logits& x, const PerRow& log_total, const Logits& dlog_probs, const PerRow& dlog_total) {
      return dlog_probs + exp(x - log_total) * (dlog_total - sum<"vocab">(dlog_probs));
    });

int main() {
  launch({{"data", 2}, {"tensor", 2}}, [](Rank& rank) {
    const Logits x = track(random_normal<float, Logits::spec>(rank, {4, 6}, /*seed=*/1));
    const Logits targets = softmax<"vocab">(random_normal<float, Logits::spec>(rank, {4, 6}, /*seed=*/2));
    const auto loss = [&](const std::tuple<Logits, PerRow>& normalized) {
      const auto& [log_probs, log_total] = normalized;
      return 0.1F * sum<"batch">(log_total * log_total) - sum<"batch vocab">(targets * log_probs);
    };

    const Logits own = backward(loss(lean_normalize(round_through(x))))[x];
    const Logits rounded = track(round_through(detach(x)));
    const Logits built_in = backward(loss(normalize(rounded)))[rounded];

    const float error = item(sum<"batch vocab">((own - built_in) * (own - built_in)));
    if (rank.is_first()) std::printf("the gradients %s\n", error < 1e-9F ? "agree" : "differ");
  });
}
