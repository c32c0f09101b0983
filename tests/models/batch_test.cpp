// Batches that ranks make from their own rows, and the columns that they carry.

#include <numeric>

#include "golden_case.hpp"
#include "gradients.hpp"
#include "support/catch.hpp"

namespace tessera::test {

TEST_CASE("A batch from local rows trains as the whole batch does on one rank") {
  const Mesh mesh = Mesh::parse(GENERATE("data=2,expert=2", "fsdp=2,context=2,tensor=2"));
  INFO(to_string(mesh));
  TokenBatch rows = tiny_rows(16);
  for (std::size_t i = 0; i < rows.inputs.size(); ++i) {
    rows.weights.push_back(static_cast<float>(i % 5) / 2);
    rows.segments.push_back(i % 6 > i / 6 % 4 ? 1 : 0);
  }
  const auto step = [](const Batch& batch, std::int64_t microbatches, bool split) {
    const DeepSeek<> model(batch.rank(), {.base = tiny_base, .dense_layers = 1, .prediction_depth = 1},
                           {.batch_split = split, .balance_weight = 0.1F, .prediction_weight = 0.3F});
    initialize(model, 1);
    return take_step(model, accumulate_gradients(model, batch, microbatches));
  };
  const StepTrace expected = on_first_rank({}, [&](Rank& rank) { return step(Batch(rank, rows), 1, false); });
  const StepTrace actual = on_first_rank(mesh, [&](Rank& rank) { return step(own_share(rank, rows), 2, true); });
  CHECK(std::abs(actual.loss - expected.loss) < 1e-5);
  CHECK(gradient_error(actual, expected) < 2e-4);
  CHECK(actual.loads == expected.loads);
}

TEST_CASE("Cutting local rows sends nothing, and keeps examples and their columns together") {
  TokenBatch rows = tiny_rows(12);
  rows.rows_per_example = 2;
  std::vector<float>& numbers = rows.row_values["number"];
  numbers.resize(12);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  rows.token_values["id"] = {rows.inputs.begin(), rows.inputs.end()};
  const auto found = on_first_rank({{"data", 2}, {"context", 2}}, [&](Rank& rank) {
    using Tokens = InUse<DefaultRules, "batch length">;
    const Batch batch = own_share(rank, rows);
    rank.communicator().reset_traffic();
    const Batch last = batch.microbatches(2).at(1);
    const auto ids = last.ids<Tokens>();
    const auto values = last.token_values<Tokens>("id");
    const auto own = last.row_values<InUse<DefaultRules, "batch">>("number");
    const float divisor = last.mean_divisor();
    const bool silent = rank.communicator().traffic().empty();
    const auto all_ids = to_vector(ids);
    return std::tuple(silent, divisor, to_vector(own), std::vector<float>(all_ids.begin(), all_ids.end()),
                      to_vector(values));
  });
  const auto& [silent, divisor, own, ids, values] = found;
  CHECK(silent);
  CHECK(divisor == 12 * 6 - 3);
  CHECK(own == std::vector<float>{2, 3, 4, 5, 8, 9, 10, 11});
  CHECK(ids == values);
}

TEST_CASE("Positions count from the start of each segment, unless they are given") {
  Rank rank;
  using Tokens = P<"batch length">;
  TokenBatch rows{.rows = 2, .length = 3, .inputs = {1, 2, 3, 4, 5, 6}};
  CHECK(to_vector(Batch(rank, rows).positions<Tokens>(7)) == std::vector{7, 8, 9, 7, 8, 9});
  rows.segments = {0, 1, 1, 1, 1, 2};
  CHECK(to_vector(Batch(rank, rows).positions<Tokens>()) == std::vector{0, 0, 1, 0, 1, 0});
  rows.positions = {5, 3, 1, 0, 2, 4};
  CHECK(to_vector(Batch(rank, rows).positions<Tokens>()) == rows.positions);
}

TEST_CASE("A batch's positions reach RoPE: a hidden token and a gap in the positions are the same") {
  const std::string golden = GENERATE("qwen3", "deepseek_v3");
  const auto [hidden, gap, closed] = on_first_rank({{"context", 2}}, [&](Rank& rank) {
    const auto model = load_model(rank, "data/models/" + golden);
    const auto last = [&](const TokenBatch& row) { return to_vector(model->logits(row, row.length - 1)); };
    return std::tuple(last({.rows = 1, .length = 5, .inputs = {3, 9, 9, 4, 5}, .segments = {0, 1, 1, 0, 0}}),
                      last({.rows = 1, .length = 3, .inputs = {3, 4, 5}, .positions = {0, 3, 4}}),
                      last({.rows = 1, .length = 3, .inputs = {3, 4, 5}}));
  });
  CHECK(largest_error(gap, hidden) < 1e-4);
  CHECK(largest_error(closed, hidden) > 1e-2);
}

TEST_CASE("Batches that cannot be right are refused") {
  Rank rank;
  const auto with = [&](const auto& change) {
    TokenBatch rows = tiny_rows(4);
    change(rows);
    return Batch(rank, rows);
  };
  CHECK_THROWS_WITH(with([](auto& rows) { rows.weights = {1}; }), says("has 1 weights for 4 rows of 6"));
  CHECK_THROWS_WITH(with([](auto& rows) { rows.weights.assign(24, -1); }), says("token_values"));
  CHECK_THROWS_WITH(with([](auto& rows) { rows.positions.assign(24, -1); }), says("positions start at 0"));
  CHECK_THROWS_WITH(with([](auto& rows) { rows.row_values["reward"] = {1}; }), says("has 1 reward for 4 rows"));
  CHECK_THROWS_WITH(with([](auto& rows) { rows.rows_per_example = 3; }), says("no whole number of examples"));
  CHECK_THROWS_WITH(with([](auto& rows) { rows.rows_per_example = 2; }).microbatches(3), says("cut into 3"));
  const Batch unscored = with([](auto& rows) { rows.targets.clear(); });
  CHECK_THROWS_WITH(accumulate_gradients(tiny_moe(rank), unscored), says("has no targets"));
  CHECK_THROWS_WITH(unscored.row_values<P<"batch">>("reward"), says("has no column 'reward'"));

  const auto from_rows_by_index = [](const Mesh& mesh, std::int64_t more_rows) {
    launch(mesh,
           [&](Rank& own) { Batch::from_local(own, tiny_rows(4).slice(own.index(), 1 + more_rows * own.index())); });
  };
  CHECK_THROWS_WITH(from_rows_by_index({{"data", 2}}, 1), says("another shape"));
  CHECK_THROWS_WITH(from_rows_by_index({{"tensor", 2}}, 0), says("Batch::share_of"));
  const auto with_own_rewards = [](Rank& own) {
    TokenBatch rows = tiny_rows(2);
    rows.row_values["reward"] = {1, static_cast<float>(own.index())};
    Batch::from_local(own, rows);
  };
  CHECK_THROWS_WITH(launch({{"tensor", 2}}, with_own_rewards), says("different rows or columns"));
}

TEST_CASE("A plan runs a batch from local rows as it does the whole batch") {
  const auto costs = [](bool local) {
    Rank rank = Rank::dry_run({{"data", 4}, {"expert", 2}});
    const auto model = tiny_moe(rank);
    const TokenBatch shape{.rows = local ? 2 : 16, .length = 6, .contents = TokenBatch::Contents::shape};
    const Batch batch = local ? Batch::from_local(rank, shape) : Batch(rank, shape);
    accumulate_gradients(model, batch, 2);
    return std::tuple(batch.counted_targets(), rank.device().usage().product_flops, rank.device().usage().peak_bytes);
  };
  CHECK(costs(true) == costs(false));
}

}  // namespace tessera::test
