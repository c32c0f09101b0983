// What a user's own modules and models get from the library.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/tessera.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

/// It overrides only what it must.
class Bigram : public LanguageModel {
 public:
  static constexpr std::int64_t vocabulary = 8;

  explicit Bigram(Rank& rank) : rank_(rank), table_(rank, {vocabulary, 16}), head_(rank, {vocabulary, 16}) {}

  Rank& rank() const override { return rank_; }
  void visit(ParameterVisitor& visitor) const override {
    visitor("table", table_);
    visitor("head", head_);
  }
  Scalar summed_loss(const TokenBatch& batch) const override {
    return cross_entropy(hidden(batch), head_.as<Table>(), ids(batch, batch.targets));
  }
  ShardedTensor<float, Auto> logits(const TokenBatch& batch, std::int64_t first_position) const override {
    return slice<"length">(einsum<"batch length vocab">(hidden(batch), head_.as<Table>()), first_position,
                           batch.length - first_position);
  }

 private:
  using Table = P<"vocab embed">;

  ShardedTensor<std::int32_t, P<"batch length">> ids(const TokenBatch& batch,
                                                     const std::vector<std::int32_t>& values) const {
    return distribute<P<"batch length">>(rank_, {batch.rows, batch.length}, values);
  }
  ShardedTensor<float, P<"batch length embed">> hidden(const TokenBatch& batch) const {
    return lookup<float>(table_.as<Table>(), ids(batch, batch.inputs));
  }

  Rank& rank_;
  Parameter<Table> table_, head_;
};

struct NamedTwice {
  Parameter<P<"a">> first, second;

  void visit(ParameterVisitor& visitor) const {
    visitor("weight", first);
    visitor("weight", second);
  }
};

TokenBatch counting_round() {
  std::vector<std::int32_t> ids(65);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<std::int32_t>(i % Bigram::vocabulary);
  return TokenData::from_ids(ids, {.vocabulary = Bigram::vocabulary, .length = 16}).batch(0, 4);
}

}  // namespace

TEST_CASE("A model with only a loss and logits trains on the mean loss, and generates") {
  Rank rank;
  const Bigram model(rank);
  initialize(model, 1);
  const TokenBatch batch = counting_round();
  const float mean = item(model.summed_loss(batch)) / 64;
  AdamW optimizer(model);
  CHECK(std::abs(accumulate_gradients(model, batch, 2) - mean) < 1e-5);
  for (int step = 0; step < 50; ++step) {
    CHECK(model.finish_step(optimizer.step(0.05).applied).empty());
    accumulate_gradients(model, batch);
  }
  CHECK(generate(model, std::vector<std::int32_t>{5}, {.max_tokens = 4}) == std::vector<std::int32_t>{6, 7, 0, 1});
}

TEST_CASE("A model without hidden states refuses what its own loss would ignore") {
  Rank rank;
  const Bigram model(rank);
  initialize(model, 1);
  TokenBatch batch = counting_round();
  CHECK_THROWS_WITH(accumulate_gradients(model, batch, 1, next_token_loss), says("Override LanguageModel::forward"));
  batch.weights.assign(batch.inputs.size(), 2);
  CHECK_THROWS_WITH(accumulate_gradients(model, batch), says("Override LanguageModel::forward"));
}

TEST_CASE("Parameters that cannot be named or stored are refused") {
  Rank rank;
  const NamedTwice module{{rank, {2}}, {rank, {2}}};
  CHECK_THROWS_WITH(ParameterList(module), says("two parameters have the path 'weight'"));
  CHECK_THROWS_WITH(ParameterList(Bigram(rank)).at("haed"), says("did you mean 'head'"));
  CHECK_THROWS_WITH((Parameter<P<"a">>(rank, {6}, {.saved_shape = Dims{2, 2}})), says("cannot be saved as [2, 2]"));
}

TEST_CASE("Options of training and saving that cannot work are refused, and nothing is written") {
  Rank rank;
  const Bigram model(rank);
  initialize(model, 1);
  CHECK_THROWS_WITH(accumulate_gradients(model, counting_round(), 5), says("4 rows cannot be cut into 5"));
  CHECK_THROWS_WITH(AdamW(model, {.epsilon = 0}), says("epsilon is 0"));
  const ModelConfig config = find_preset("qwen3-tiny").value();
  CHECK_THROWS_WITH(create_model(rank, config, {.compute = DType::e4m3}), says("float32 or bfloat16"));

  const ScratchFolder folder;
  CHECK_THROWS_WITH(save_weights(model, folder / "out", {.dtype = DType::int8}), says("not as int8"));
  CHECK_THROWS_WITH(save_weights(model, folder / "out", {.dtype = DType::e4m3}), says("use save_model"));
  CHECK_THROWS_WITH(save_model(model, config, folder / "out", {.dtype = DType::e4m3, .fp8_block = 0}),
                    says("the side of an FP8 block"));
  CHECK(!std::filesystem::exists(folder / "out"));
}
