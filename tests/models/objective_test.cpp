// Losses of a user's own on a shipped model, and the stages and the schedule beneath them.

#include "gradients.hpp"
#include "support/catch.hpp"

namespace tessera::test {
namespace {

using Loss = LanguageModel::Scalar;

/// The log-softmax of stored logits, which the fused losses must agree with.
ShardedTensor<float, Auto> plain_logprobs(const ShardedTensor<float, Auto>& logits) {
  return log(softmax<"vocab">(logits));
}

/// As `batch length vocab`: each target's weight at its id, and 0 elsewhere.
ShardedTensor<float, Auto> target_weights(const Batch& batch) {
  const TokenBatch& rows = batch.host_rows();
  std::vector<float> picked(rows.targets.size() * 32);
  for (std::size_t i = 0; i < rows.targets.size(); ++i) {
    if (rows.targets[i] >= 0) picked[32 * i + rows.targets[i]] = rows.weights.empty() ? 1 : rows.weights[i];
  }
  return distribute<P<"batch length vocab">>(batch.rank(), {rows.rows, rows.length, 32}, picked);
}

Loss plain_cross_entropy(const ShardedTensor<float, Auto>& logits, const Batch& batch) {
  return -sum<"batch length vocab">(plain_logprobs(logits) * target_weights(batch)) / batch.mean_divisor();
}

}  // namespace

TEST_CASE("Routers count and balance under every way of writing the loss") {
  const Mesh mesh = Mesh::parse(GENERATE("data=1", "expert=2,tensor=2"));
  const bool recompute = mesh.size() > 1;
  const TokenBatch rows = tiny_rows(4);
  const std::vector<StepTrace> steps = on_first_rank(mesh, [&](Rank& rank) {
    const auto model = tiny_moe(rank, {.recompute = recompute, .balance_weight = 0.5F});
    const Batch batch(rank, rows);
    std::vector found{take_step(model, accumulate_gradients(model, rows))};

    const Objective from_logprobs = [](const ModelOutput& output) {
      return -sum<"batch length">(output.token_logprobs()) / output.batch().mean_divisor();
    };
    found.push_back(take_step(model, accumulate_gradients(model, rows, 2, from_logprobs)));

    backward(plain_cross_entropy(model.logits(rows, 0), batch));
    found.push_back(take_step(model));

    backward(model.summed_loss(rows) / batch.mean_divisor());
    found.push_back(take_step(model));

    float reported = 0;
    for (const Batch& part : batch.microbatches(2)) {
      const ModelOutput output = model.forward(part);
      const auto logits = einsum<"batch length vocab">(output.hidden_states(), output.head());
      const Loss loss = plain_cross_entropy(logits, part);
      backward(loss);
      reported += item(loss) + item(output.aux_loss().value());
    }
    found.push_back(take_step(model, reported));

    const auto unbalanced = tiny_moe(rank, {.balance_weight = 0});
    found.push_back(take_step(unbalanced, accumulate_gradients(unbalanced, rows)));
    return found;
  });
  const ExpertLoad& load = steps[0].loads.at(1);
  CHECK(load[0] + load[1] + load[2] + load[3] == 4 * 6 * 2);
  for (std::size_t way = 1; way < 5; ++way) {
    CAPTURE(to_string(mesh), way);
    CHECK(gradient_error(steps[way], steps[0]) < 2e-4);
    CHECK(steps[way].loads == steps[0].loads);
  }
  CHECK(std::abs(steps[1].loss - steps[0].loss) < 1e-5);
  CHECK(std::abs(steps[4].loss - steps[0].loss) < 1e-5);
  CHECK(gradient_error(steps[5], steps[0]) > 1e-2);
}

TEST_CASE("Passes that are not differentiated do not count, and leave earlier counts alone") {
  Rank rank;
  const auto model = tiny_moe(rank);
  const TokenBatch rows = tiny_rows(2);
  const Batch batch(rank, rows);
  const StepTrace once = take_step(model, accumulate_gradients(model, rows));

  accumulate_gradients(model, rows);
  model.logits(rows, 0);
  const float mean = item(model.summed_loss(rows)) / batch.mean_divisor();
  CHECK(std::abs(evaluate(model, batch, 2) - mean) < 1e-5);
  CHECK(std::abs(evaluate(model, batch, 2, next_token_loss) - mean) < 1e-5);
  CHECK_THROWS_WITH(backward(model.infer(batch).cross_entropy()), says("NoGradients"));
  CHECK(take_step(model).loads == once.loads);

  freeze(model, "layers");
  backward(next_token_loss(model.forward(batch)));
  CHECK(take_step(model).loads == once.loads);
}

TEST_CASE("The default objective is the weighted mean") {
  Rank rank;
  const auto model = tiny_moe(rank, {.balance_weight = 0});
  TokenBatch rows = tiny_rows(3);
  for (std::size_t i = 0; i < rows.inputs.size(); ++i) rows.weights.push_back(static_cast<float>(i % 4));
  const Batch batch(rank, rows);
  CHECK(batch.total_weight() == 25 - 1 - 2 - 1);
  const Loss plain = plain_cross_entropy(model.logits(rows, 0), batch);
  backward(plain);
  const StepTrace expected = take_step(model, item(plain));
  const StepTrace actual = take_step(model, accumulate_gradients(model, rows, 3));
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);

  rows.weights.assign(rows.weights.size(), 0);
  CHECK(std::isnan(accumulate_gradients(model, rows)));
}

TEST_CASE("Distillation follows stored logits, and the teacher neither learns nor counts") {
  const TokenBatch rows = tiny_rows(8);
  const auto distil = [&](const Mesh& mesh, bool fused) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const auto student = tiny_moe(rank, {.batch_split = fused});
      const auto teacher = tiny_moe(rank, {.recompute = true});
      initialize(teacher, 2);
      if (!fused) freeze(teacher, ".");
      const Objective objective = [&](const ModelOutput& output) -> Loss {
        const Batch& part = output.batch();
        if (fused) return output.kl_divergence(teacher.infer(part), 2) / part.mean_divisor();
        const auto wanted = plain_logprobs(teacher.forward(part).logits() / 2.0F);
        const auto terms = sum<"vocab">(exp(wanted) * (wanted - plain_logprobs(output.logits() / 2.0F)));
        return sum<"batch length">(terms * part.weights(output.token_layout())) / part.mean_divisor();
      };
      const float loss = accumulate_gradients(student, own_share(rank, rows), fused ? 2 : 1, objective);
      return std::pair(take_step(student, loss), take_step(teacher));
    });
  };
  const auto [expected, frozen] = distil({}, false);
  const auto [actual, teacher] = distil({{"expert", 2}, {"tensor", 2}}, true);
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);
  CHECK(frozen.loads == std::vector(2, ExpertLoad(4, 0)));
  CHECK(teacher.loads == frozen.loads);
  for (const auto& gradient : teacher.gradients) CHECK(largest_magnitude(gradient) == 0);
}

TEST_CASE("DPO from token_logprobs follows stored logits, on any mesh and for any cut") {
  TokenBatch rows = tiny_rows(12);
  rows.rows_per_example = 2;
  const auto step = [&](const Mesh& mesh, bool fused) {
    return on_first_rank(mesh, [&](Rank& rank) {
      const auto model = tiny_moe(rank, {.recompute = fused, .batch_split = fused, .balance_weight = 0.5F});
      const auto reference = tiny_moe(rank);
      initialize(reference, 2);
      const auto logprobs = [&](const ModelOutput& output) -> ShardedTensor<float, Auto> {
        if (fused) return output.token_logprobs();
        return sum<"vocab">(plain_logprobs(output.logits()) * target_weights(output.batch()));
      };
      const Objective dpo = [&](const ModelOutput& output) {
        const Batch& part = output.batch();
        const auto gains = sum<"length">(logprobs(output) - logprobs(reference.infer(part)));
        const auto pairs = split<"batch", "pair side">(reshard(gains, Layout({"batch"})), {part.rows() / 2, 2});
        const auto margins = slice<"side">(pairs, 0, 1) - slice<"side">(pairs, 1, 1);
        return sum<"pair side">(softplus(-0.1F * margins)) / (static_cast<float>(part.whole().rows()) / 2);
      };
      return take_step(model, accumulate_gradients(model, own_share(rank, rows), fused ? 2 : 1, dpo));
    });
  };
  const StepTrace expected = step({}, false);
  const StepTrace actual = step({{"expert", 2}, {"context", 2}}, true);
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);
  CHECK(actual.loads == expected.loads);
}

TEST_CASE("A deep model follows two microbatches under the batch split, also after a half has thrown") {
  /// Fails in a late layer of the half with this many rows, while the other half's exchange is under way.
  struct Failing : Qwen3Moe<> {
    using Qwen3Moe::Qwen3Moe;
    Stream layer(std::int64_t index, const Stream& x, Pass& pass) const override {
      if (index == 100 && x.shape()[0].size == failing_rows) throw InputError("planted");
      return Qwen3Moe::layer(index, x, pass);
    }
    std::int64_t failing_rows = 0;
  };
  Qwen3MoeConfig config{.base = tiny_base, .experts = {.router = {.experts = 4}, .expert_width = 8}};
  config.base.layers = 128;
  config.base.initializer_range = 0.02F;
  const TokenBatch rows = tiny_rows(5);
  const auto step = [&](bool split) {
    return on_first_rank({{"expert", 2}}, [&](Rank& rank) {
      Failing model(rank, config, {.batch_split = split});
      initialize(model, 1);
      int failures = 0;
      for (const std::int64_t half_rows : {2, 3}) {
        model.failing_rows = half_rows;
        try {
          model.training_loss(rows, rows);
        } catch (const InputError&) {
          ++failures;
        }
      }
      model.failing_rows = 0;
      take_step(model);
      return std::pair(failures, take_step(model, accumulate_gradients(model, rows, split ? 1 : 2)));
    });
  };
  const StepTrace expected = step(false).second;
  const auto [failures, actual] = step(true);
  CHECK(failures == 2);
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);
  CHECK(actual.loads == expected.loads);
}

TEST_CASE("A decoder that is cut between two layers gives the gradients of the whole") {
  Rank rank;
  const auto model = tiny_moe(rank, {.balance_weight = 0});
  const Batch batch(rank, tiny_rows(2));
  const StepTrace expected = take_step(model, accumulate_gradients(model, batch));

  Pass first = model.start_pass(batch, true), second = model.start_pass(batch, true);
  const auto sent = model.layer(0, model.embed(batch, first), first);
  const auto received = track(detach(sent));
  backward(sent, backward(next_token_loss(model.head(model.layer(1, received, second), batch)))[received]);
  const StepTrace actual = take_step(model);
  CHECK(actual.gradients == expected.gradients);
  CHECK(actual.loads == expected.loads);
}

TEST_CASE("A recomputed layer counts once, and cannot lose its aux loss in silence") {
  Rank rank;
  const Experts<float> experts(rank, 8, {});
  initialize(experts, 1);
  const auto x = random_normal<float, StreamSpec<DefaultRules>>(rank, {1, 5, 8}, 1);
  Pass pass{.training = true, .recompute = true};
  backward(remat_layer(experts, x, pass), x);
  std::int64_t choices = 0;
  for (const std::int64_t count : experts.router().state().finish_step(0)) choices += count;
  CHECK(choices == 5 * 2);
  pass.wants_balance = true;
  CHECK_THROWS_WITH(remat_layer(experts, x, pass), says("aux loss would get no gradient"));
}

TEST_CASE("Halves take turns, keep their own NoGradients, and are both unwound by an error") {
  Rank rank;
  std::array<Pass, 2> passes;
  std::string events;
  const auto run = [&](std::size_t failing) {
    events.clear();
    run_in_turns(rank, {&passes[0], &passes[1]}, [&](std::size_t half) {
      const std::shared_ptr<void> on_exit(nullptr, [&](void*) { events += '.'; });
      std::optional<NoGradients> untracked;
      if (half == 0) untracked.emplace(rank);
      for (std::size_t turn = 0; turn < 2 + half; ++turn) {
        events += rank.tape().recording ? "AB"[half] : "ab"[half];
        if (half == failing && turn == 1) throw InputError("planted");
        passes[half].yield();
      }
    });
  };
  run(2);
  CHECK(events == "aBaB.B.");
  CHECK_THROWS_WITH(run(0), says("planted"));
  CHECK(events == "aBa..");
  CHECK_THROWS_WITH(run(1), says("planted"));
  CHECK(events == "aBaB..");
  CHECK((rank.tape().recording && !passes[0].yield && !passes[1].yield));
}

TEST_CASE("SelfAttention applies its own window, mask, cap and scale") {
  Rank rank;
  const auto x = random_normal<float, BlockInputSpec<DefaultRules>>(rank, {1, 6, 8}, 1);
  const auto output = [&](SelfAttentionOptions own, const AttentionOptions& call) {
    own.width = own.head_dim = 8;
    own.heads = own.kv_heads = 1;
    own.linear.deviation = 0.5F;
    const SelfAttention<float> layer(rank, own);
    initialize(layer, 1);
    return to_vector(layer(x, call));
  };
  const auto [own, call] = GENERATE(table<SelfAttentionOptions, AttentionOptions>({
      {{.causal = false}, {.causal = false}},
      {{.window = 2}, {.window = 2}},
      {{.soft_cap = 0.5F}, {.soft_cap = 0.5F}},
      {{.scale = 1.0F}, {.scale = 1.0F}},
  }));
  CHECK(output(own, {}) == output({}, call));
  CHECK(largest_error(output(own, {}), output({}, {})) > 1e-2);
  const AttentionOptions unturned{.positions = zeros<std::int32_t, P<"batch length">>(rank, {1, 6})};
  CHECK(largest_error(output({.rotary_dim = 0}, {}), output({}, unturned)) < 1e-5);
}

}  // namespace tessera::test
