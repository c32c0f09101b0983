// Batches of prompts for users' models, which know nothing of them.

#include "prompts.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

/// How a model learns where a token stands.
enum class Habit : std::uint8_t { batch_positions, first_position, own_state, no_cache };

class OwnDecoder final : public DecoderBase<float, DefaultRules> {
 public:
  OwnDecoder(Rank& rank, Habit habit)
      : DecoderBase(rank, {}),
        habit_(habit),
        tokens_(rank, 32, 16, 1),
        positions_(rank, 64, 16, 1),
        head_(rank, 32, 16, 1),
        attention_(rank, {.width = 16, .heads = 2, .kv_heads = 2, .head_dim = 8, .linear = {.deviation = 0.3F}}) {
    initialize(*this, 1);
  }

  void visit(ParameterVisitor& visitor) const override {
    visitor("tokens", tokens_);
    visitor("positions", positions_);
    visitor("attention", attention_);
    visitor("head", head_);
  }
  bool uses_cache() const override { return habit_ != Habit::no_cache; }

  Stream embed(const Batch& batch, const Pass& pass) const override {
    using Spec = InUse<DefaultRules, "batch length">;
    most_rows = std::max(most_rows, batch.rows());
    std::int64_t first = pass.first_position();
    if (habit_ == Habit::own_state) {
      auto& seen = pass.attention.cache->next<std::int64_t>();
      first = std::exchange(seen, seen + batch.length());
    }
    TokenBatch rows = batch.host_rows();
    if (habit_ != Habit::batch_positions) rows.positions.clear();
    const auto places = Batch(rank(), rows).positions<Spec>(first);
    return reshard<Stream::spec>(lookup<float>(tokens_.weight(), batch.ids<Spec>()) +
                                 lookup<float>(positions_.weight(), places));
  }
  std::int64_t layer_count() const override { return 1; }
  Stream layer(std::int64_t /*index*/, const Stream& x, Pass& pass) const override {
    return x + attention_(reshard<BlockInputSpec<DefaultRules>>(x), pass.attention);
  }
  ModelOutput head(const Stream& x, const Batch& batch) const override {
    return {batch, reshard<BlockInputSpec<DefaultRules>>(x), head_.weight()};
  }

  mutable std::int64_t most_rows = 0;

 private:
  Habit habit_;
  TokenTable<DefaultRules> tokens_, positions_, head_;
  SelfAttention<float> attention_;
};

TEST_CASE("A user's decoder is batched if that gives the right answers, and otherwise takes one prompt at a time") {
  const Habit habit = GENERATE(Habit::batch_positions, Habit::first_position, Habit::own_state, Habit::no_cache);
  const std::vector<Ids> prompts = prompts_of_lengths({4, 11, 1, 7, 2, 20});
  const GenerateOptions options{.max_tokens = 8};
  Rank one;
  const std::vector<Ids> expected = each_alone(OwnDecoder(one, habit), prompts, options);
  const auto [answers, most_rows] = on_first_rank(Mesh::parse(GENERATE("data=1", "data=2,tensor=2")), [&](Rank& rank) {
    const OwnDecoder model(rank, habit);
    std::vector<Ids> found = generate_batch(model, prompts, options);
    return std::pair(found, model.most_rows);
  });
  CHECK(answers == expected);
  CHECK((most_rows == 6) == (habit == Habit::batch_positions));
}

}  // namespace
}  // namespace tessera::test
