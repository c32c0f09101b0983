// Whatever the mesh and the layouts, an operation gives the values and gradients that it gives on one rank.

#include <algorithm>
#include <numeric>
#include <random>

#include "operations.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"

using namespace tessera;
using namespace tessera::test;

namespace {

using Floats = std::vector<float>;

/// Each axis tends to do the same thing in each layout of a trial, so that explicit mode accepts many trials.
class RandomLayouts final : public Choices {
 public:
  RandomLayouts(std::uint32_t seed, const Names& all_names) : engine_(seed), loyalty_(seed % 3 == 0 ? 0 : 4) {
    std::ranges::shuffle(axes_, engine_);
    for (Name& habit : habits_) habit = draw(all_names);
  }

  Layout layout(const Names& names) override {
    Layout out(names);
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      const bool loyal = engine_() % 5 < loyalty_;
      Name place = loyal ? habits_[i] : draw(names);
      if (loyal && !names.contains(place) && !place.empty() && engine_() % 2 == 0) place = "reduced";
      if (names.contains(place)) out = out.with_axes(place, out.axes_of(place) | Axes{axes_[i]});
      if (place == "unreduced") out = out.with_unreduced(out.unreduced() | Axes{axes_[i]});
      if (place == "reduced") out = out.with_reduced(out.reduced() | Axes{axes_[i]});
    }
    if (loyalty_ == 0) std::ranges::shuffle(axes_, engine_);
    return out;
  }

 private:
  Name draw(const Names& names) {
    const std::size_t choice = engine_() % 8;
    if (choice < 2) return choice == 0 ? "unreduced" : "reduced";
    return choice == 2 || names.empty() ? Name() : names[engine_() % names.size()];
  }

  std::mt19937 engine_;
  unsigned loyalty_;
  std::array<Name, 3> axes_{"data", "fsdp", "tensor"};
  std::array<Name, 3> habits_;
};

Floats random_floats(std::int64_t count, std::uint32_t seed) {
  std::mt19937 engine(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(static_cast<int>(engine() % 65536) - 32768) / 32768;
  return values;
}

/// `values` in `layout`. A pending sum has a different term on each rank, and the terms add up exactly.
Any place(Rank& rank, const Layout& layout, const Shape& shape, Floats values) {
  const int terms = rank.mesh().size_of(layout.unreduced());
  const int own = rank.mesh().index_in_group(rank.index(), layout.unreduced());
  if (own > 0) values = random_floats(std::ssize(values), own);
  for (int other = 1; own == 0 && other < terms; ++other) {
    std::ranges::transform(values, random_floats(std::ssize(values), other), values.begin(), std::minus{});
  }
  const Any whole = distribute(rank, layout.with_unreduced({}), shape, values);
  return Any(detail::trusted, detail::from_local({&rank, layout, shape}, DType::float32, whole.local()));
}

struct Trial {
  std::vector<Layout> layouts;
  Layout result_layout;
  bool communicated = false;
  bool gradients_have_their_layouts = true;
  Floats result, seed;
  std::vector<Floats> gradients;
};

std::vector<Floats> usual_inputs(const test::Operation& operation) {
  std::vector<Floats> inputs;
  inputs.reserve(operation.operands.size());
  for (const Names& names : operation.operands)
    inputs.push_back(random_floats(element_count(sizes(shape_of(names))), 100 + inputs.size()));
  return inputs;
}

Trial run(Rank& rank, const test::Operation& operation, const std::vector<Floats>& inputs, std::uint32_t seed) {
  RandomLayouts choose(seed, operation.operands.front() | operation.operands.back());
  Trial trial;
  std::vector<Any> operands;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    trial.layouts.push_back(choose.layout(operation.operands[i]));
    operands.push_back(track(place(rank, trial.layouts[i], shape_of(operation.operands[i]), inputs[i])));
  }
  rank.communicator().reset_traffic();
  const Any result = operation.run(operands, choose);
  trial.communicated = !rank.communicator().traffic().empty();
  trial.result_layout = result.layout();
  trial.result = to_vector(result);
  trial.seed = random_floats(std::ssize(trial.result), 99);
  const Gradients gradients = backward(result, place(rank, result.layout().gradient(), result.shape(), trial.seed));
  for (const Any& operand : operands) {
    trial.gradients_have_their_layouts &= gradients[operand].layout() == operand.layout().gradient();
    trial.gradients.push_back(to_vector(gradients[operand]));
  }
  return trial;
}

double dot(const Floats& a, const Floats& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, [](double x, double y) { return x * y; });
}

void check_close(const Floats& actual, const Floats& expected) {
  REQUIRE(largest_error(actual, expected) <= 2e-5 * std::max(1.0, largest_magnitude(expected)));
}

}  // namespace

TEST_CASE("Every gradient matches a numerical one") {
  Rank rank;
  for (const test::Operation& operation : operations()) {
    const std::vector<Floats> inputs = usual_inputs(operation);
    const Trial trial = run(rank, operation, inputs, 0);
    for (std::size_t which = 0; which < inputs.size(); ++which) {
      INFO(operation.name << ", operand " << which);
      constexpr float step = 1.0F / 1024;
      const auto moved_by = [&](std::size_t element, float distance) {
        std::vector<Floats> moved = inputs;
        moved[which][element] += distance;
        return dot(run(rank, operation, moved, 0).result, trial.seed);
      };
      const double scale = largest_magnitude(trial.gradients[which]);
      REQUIRE(scale > 0);
      for (std::size_t i = 0; i < inputs[which].size(); i += 1 + inputs[which].size() / 40) {
        const double numerical = (moved_by(i, step) - moved_by(i, -step)) / (2 * step);
        REQUIRE(std::abs(trial.gradients[which][i] - numerical) <= 5e-3 * scale);
      }
    }
  }
}

TEST_CASE("Values and gradients do not depend on layouts or the mesh") {
  const std::vector<Mesh> meshes{{{"data", 2}, {"fsdp", 2}, {"tensor", 3}},
                                 {{"data", 3}, {"tensor", 4}},
                                 {{"fsdp", 2}, {"tensor", 2}},
                                 {{"data", 4}},
                                 {{"data", 2}, {"fsdp", 3}}};
  constexpr std::uint32_t trials_per_mesh = 24;
  Rank alone;
  for (const test::Operation& operation : operations()) {
    const std::vector<Floats> inputs = usual_inputs(operation);
    const Trial expected = run(alone, operation, inputs, 0);
    int explicit_trials = 0;
    std::uint32_t first_seed = 0;
    for (const Mesh& mesh : meshes) {
      INFO(operation.name << " on " << to_string(mesh));
      const auto by_rank = on_each_rank(mesh, [&](Rank& rank) {
        std::vector<Trial> trials;
        trials.reserve(trials_per_mesh);
        for (std::uint32_t i = 0; i < trials_per_mesh; ++i)
          trials.push_back(run(rank, operation, inputs, first_seed + i));
        return trials;
      });
      first_seed += trials_per_mesh;
      for (const std::vector<Trial>& trials : by_rank) {
        for (const Trial& trial : trials) {
          INFO("[" << to_string(trial.layouts.front()) << "] and [" << to_string(trial.layouts.back()) << "] to ["
                   << to_string(trial.result_layout) << "]");
          check_close(trial.result, expected.result);
          for (std::size_t i = 0; i < inputs.size(); ++i) check_close(trial.gradients[i], expected.gradients[i]);
          REQUIRE(trial.gradients_have_their_layouts);
          if (!operation.local_rule || !operation.local_rule(trial.layouts)) continue;
          REQUIRE(trial.result_layout == operation.local_rule(trial.layouts).layout);
          REQUIRE(!trial.communicated);
          ++explicit_trials;
        }
      }
    }
    INFO(operation.name);
    CHECK((explicit_trials > 0) == static_cast<bool>(operation.local_rule));
  }
}
