// A pipeline of the user's own.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {
namespace {

using Rows = P<"row@data width">;

/// Four chunks, of which the first and the last share their weights.
struct Tower {
  explicit Tower(Rank& on) : rank(on), boundary(on, {6, 4}) {
    for (int i = 0; i < 3; ++i) weights.emplace_back(rank, Shape{4, 4}, ParameterOptions{.deviation = 0.5F});
    const int stages = rank.mesh().stages();
    for (int i = 0; i < 3; ++i) weights[i].place_on_stages({i % stages, (i == 0 ? 3 : i) % stages});
    for (int i = 0; i < 3; ++i) weights[i].initialize(i);
  }

  auto first(int microbatch) const { return random_normal<float, Rows>(rank, {6, 4}, microbatch); }
  auto chunk(int index, const ShardedTensor<float, Rows>& x) const {
    return tanh(rename<"out", "width">(einsum<"row out">(x, weights[index % 3].as<P<"out width | reduced(data)">>())));
  }
  static auto last(const ShardedTensor<float, Rows>& x) { return sum<P<"| unreduced(data)">>(x * x); }

  float run(const PipelineSchedule& schedule) const {
    return item(boundary.run(
        schedule, [this](int microbatch) { return first(microbatch); },
        [this](int index, const auto& x) { return chunk(index, x); }, [](const auto& x, int) { return last(x); }));
  }

  /// Those of other stages are empty.
  std::vector<std::vector<float>> gradients() const {
    std::vector<std::vector<float>> all;
    all.reserve(weights.size());
    for (const auto& own : weights)
      all.push_back(own.is_on_this_stage() ? to_vector(own.gradient()) : std::vector<float>());
    return all;
  }

  Rank& rank;
  Boundary<float, Rows> boundary;
  std::vector<Parameter<P<"out width">>> weights;
};

std::vector<std::vector<float>> plain_gradients(int microbatches) {
  Rank rank;
  const Tower tower(rank);
  for (int i = 0; i < microbatches; ++i)
    backward(Tower::last(tower.chunk(3, tower.chunk(2, tower.chunk(1, tower.chunk(0, tower.first(i)))))));
  return tower.gradients();
}

void check_gradients(const std::vector<std::vector<std::vector<float>>>& by_rank, int microbatches, float times = 1) {
  std::vector<std::vector<float>> expected = plain_gradients(microbatches);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    for (float& value : expected[i]) value *= times;
    int holders = 0;
    for (const auto& found : by_rank) {
      if (found[i].empty()) continue;
      CHECK(largest_error(found[i], expected[i]) < 1e-4);
      ++holders;
    }
    CHECK(holders > 0);
  }
}

TEST_CASE("A boundary runs any schedule, and shared weights may be read between steps") {
  const Mesh mesh = Mesh::parse(GENERATE("data=2", "stage=2,data=2", "stage=4"));
  const int microbatches = GENERATE(1, 5);
  const auto found = on_each_rank(mesh, [&](Rank& rank) {
    const Tower tower(rank);
    const auto schedule = PipelineSchedule::interleaved(mesh.stages(), 4 / mesh.stages(), microbatches);
    tower.run(schedule);
    tower.gradients();
    tower.run(schedule);
    return tower.gradients();
  });
  check_gradients(found, microbatches, 2);
}

TEST_CASE("A schedule of the user's runs too") {
  using enum PipelineAction::Pass;
  std::vector<std::vector<PipelineAction>> gpipe(4);
  for (int stage = 0; stage < 4; ++stage) {
    for (const int microbatch : {0, 1, 2}) gpipe[stage].push_back({forward, stage, microbatch});
    for (const int microbatch : {2, 1, 0}) gpipe[stage].push_back({backward, stage, microbatch});
  }
  const auto found = on_each_rank({{"stage", 4}}, [&](Rank& rank) {
    const Tower tower(rank);
    tower.run(PipelineSchedule::from_passes(gpipe));
    return tower.gradients();
  });
  check_gradients(found, 3);
}

TEST_CASE("Gradients go back through single transfers") {
  const auto found = on_each_rank({{"stage", 4}, {"data", 2}}, [](Rank& rank) {
    const Tower tower(rank);
    const int stage = rank.stage();
    const auto y = tower.chunk(stage, stage == 0 ? tower.first(0) : tower.boundary.receive(stage - 1));
    stage == 3 ? backward(Tower::last(y)) : backward(tower.boundary.send(y, stage + 1));
    return tower.gradients();
  });
  check_gradients(found, 1);
}

TEST_CASE("What only sizes or stages show is refused at run time") {
  Rank rank = Rank::dry_run({{"stage", 2}});
  const Tower tower(rank);
  CHECK_THROWS_WITH(tower.boundary.send(zeros<float, Rows>(rank, {6, 5}), 1),
                    says("mismatched_boundary") && says("[6, 5], and the next expects [6, 4]"));
  CHECK_THROWS_WITH((Boundary<float, Rows>(rank, {ragged(6), 4})), says("is ragged"));
  CHECK_THROWS_WITH((zeros<float, P<"row@stage">>(rank, {6})), says("no layout can name it"));
  CHECK_THROWS_WITH(tower.weights[1].value(), says("lies on pipeline stage 1, and stage 0 asks for it"));
  CHECK_THROWS_WITH(tower.weights[1].place_on_stages({2}), says("cannot be placed"));
  CHECK_THROWS_WITH(tower.run(PipelineSchedule::one_f_one_b(4, 2)), says("it has 4 stages"));
}

}  // namespace
}  // namespace tessera::test
