// An optimizer's groups, their rules, and the state that those declare.

#include <limits>
#include <map>

#include "mixed_model.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch_folder.hpp"
#include "tessera/train/checkpoint.hpp"
#include "tessera/train/schedule.hpp"

namespace tessera::test {
namespace {

using Paths = std::vector<std::string>;

/// Changes nothing, and notes what it is told.
struct NotingRule : UpdateRule {
  struct Told {
    double learning_rate, weight_decay;
    float clip_factor;
    std::int64_t step;
  };
  std::map<std::string, Told> told;
  std::vector<std::size_t> group_sizes;
  std::vector<StateSpec> declared;

  std::vector<StateSpec> state_for(const AnyParameter& /*weights*/) const override { return declared; }
  void update(const ParameterUpdate& p) override {
    told[std::string(p.path)] = {p.learning_rate, p.weight_decay, p.clip_factor, p.step};
  }
  void update_group(std::span<const ParameterUpdate> parameters) override {
    group_sizes.push_back(parameters.size());
    UpdateRule::update_group(parameters);
  }
};

/// A bfloat16 momentum, over Adafactor's factored second moment.
struct FactoredRule : UpdateRule {
  std::vector<StateSpec> state_for(const AnyParameter& weights) const override {
    const Names& dims = weights.layout().names();
    const Names last{dims.back()};
    return {StateSpec::like("momentum", weights, DType::bfloat16), StateSpec::along("by_row", weights, dims - last),
            StateSpec::along("by_column", weights, last), StateSpec{"overall"}};
  }
  void update(const ParameterUpdate& p) override {
    const AutoTensor gradient = p.clip_factor * p.weights.gradient();
    p.state[0].assign(0.5F * p.state[0].value() + gradient);
    for (const AnyParameter& factor : p.state.subspan(1)) {
      factor.assign(0.5F * factor.value() +
                    mean(gradient * gradient, gradient.layout().names() - factor.layout().names()));
    }
    const AutoTensor direction =
        p.state[0].value() * rsqrt(p.state[1].value()) * rsqrt(p.state[2].value()) * sqrt(p.state[3].value());
    p.weights.assign(p.weights.value() - static_cast<float>(p.learning_rate) * direction);
  }
};

/// AdamW on the negated gradient, with a running sum of the weights as further state.
struct AscendingRule : UpdateRule {
  AdamWRule adamw;

  std::vector<StateSpec> state_for(const AnyParameter& weights) const override {
    std::vector<StateSpec> specs = adamw.state_for(weights);
    specs.push_back(StateSpec::like("sum", weights));
    return specs;
  }
  void update(const ParameterUpdate& p) override {
    adamw.update_with(p, reshard(-p.weights.gradient(), Layout(p.weights.layout().names())));
    p.state[2].assign(p.state[2].value() + p.weights.value());
  }
};

TEST_CASE("Each group has its own rate and decay, and all share clipping and skipping") {
  Rank rank;
  const MixedModel model(rank);
  initialize(model, 1);
  const auto rule = std::make_shared<NotingRule>();
  const Schedule warm_up{.peak_rate = 8, .final_rate = 8, .warmup_steps = 4, .total_steps = 10};
  Optimizer optimizer(model,
                      {{.select = path_matches("query|bias"), .rule = rule, .rate_scale = 3, .weight_decay = 0.5},
                       {.select = is_linear_weight, .rule = rule, .rate_scale = 0.5, .schedule = warm_up},
                       {.rule = rule, .weight_decay = 0}},
                      {.clip_norm = 2});
  CHECK(paths_of(optimizer.group_parameters(1)) == Paths{"attention.output", "experts"});
  CHECK_THROWS_WITH(optimizer.group_parameters(3), says("no groups[3]"));

  model.add_gradients(1);
  backward(sum<"vocab embed">(model.table.value()) * std::numeric_limits<float>::infinity());
  CHECK_FALSE(optimizer.step(1).applied);
  CHECK(rule->told.empty());

  for (const std::int64_t step : {1, 2}) {
    model.add_gradients(1);
    const float norm = gradient_norm(model);
    CHECK(optimizer.step(0.25).grad_norm == norm);
    const double scheduled = warm_up.rate(step) / 2;
    const std::map<std::string, std::pair<double, double>> expected{{"attention.query", {0.75, 0.5}},
                                                                    {"attention.bias", {0.75, 0}},
                                                                    {"attention.output", {scheduled, 0.1}},
                                                                    {"experts", {scheduled, 0.1}},
                                                                    {"table", {0.25, 0}}};
    for (const auto& entry : expected) {
      CAPTURE(entry.first);
      const NotingRule::Told& told = rule->told.at(entry.first);
      CHECK(std::pair(told.learning_rate, told.weight_decay) == entry.second);
      CHECK(std::abs(told.clip_factor - 2 / norm) < 1e-6);
      CHECK(told.step == step);
    }
  }
  CHECK(rule->group_sizes == std::vector<std::size_t>{2, 2, 1, 2, 2, 1});

  model.add_gradients(1);
  Optimizer(model, {{.rule = rule, .decay_vectors = true}}).step(1);
  CHECK(rule->told.at("attention.bias").weight_decay == 0.1);
}

TEST_CASE("Groups that leave a parameter out, or get none, are refused") {
  Rank rank;
  const MixedModel model(rank);
  const auto rule = adamw_rule();
  const auto with = [&](std::vector<OptimizerGroup> groups) { return Optimizer(model, std::move(groups)); };
  CHECK_THROWS_WITH(with({{is_linear_weight, rule}}), says("no group selects the trainable parameter 'table' and 1"));
  CHECK_THROWS_WITH(with({}), says("no group selects"));
  CHECK_THROWS_WITH(with({{path_matches("qurey"), rule}, {.rule = rule}}), says("groups[0] gets no parameter: it sel"));
  CHECK_THROWS_WITH(with({{.rule = rule}, {is_linear_weight, rule}}), says("groups[1] gets no parameter: earlier"));
  CHECK_THROWS_WITH(with({{.select = is_linear_weight}}), says("groups[0] has no rule"));
  CHECK_THROWS_WITH(with({{.rule = rule, .rate_scale = -1}}), says("the rate's scale is -1"));
  CHECK_THROWS_WITH(with({{.rule = rule, .schedule = Schedule::constant(-2)}}).step(1), says("schedule is -2"));
  CHECK_THROWS_WITH(path_matches("("), says("not a regular expression"));

  freeze(model, "table|bias");
  CHECK(with({{is_linear_weight, rule}}).group_parameters(0).size() == 3);
  CHECK_THROWS_WITH(with({{path_matches("table"), rule}, {.rule = rule}}), says("none that is trainable"));

  const auto declaring = [&](std::vector<StateSpec> specs) {
    const auto noting = std::make_shared<NotingRule>();
    noting->declared = std::move(specs);
    return with({{.rule = noting}});
  };
  CHECK_THROWS_WITH(declaring({StateSpec{"a"}, StateSpec{"a"}}), says("a name of its own"));
  CHECK_THROWS_WITH(declaring({{.name = "a", .dtype = DType::int8}}), says("must be float32 or bfloat16"));
  CHECK_THROWS_WITH(StateSpec::along("a", model.query, {"vocab"}), says("wants the dimensions vocab"));
}

TEST_CASE("State has the shapes and types that its rule declares, and resumes on another mesh") {
  const auto make = [](const MixedModel& model, bool zero1) {
    return Optimizer(model, {{is_linear_weight, std::make_shared<FactoredRule>()}, {.rule = adamw_rule()}},
                     {.zero1 = zero1});
  };
  const auto take_step = [](const MixedModel& model, Optimizer& optimizer) {
    model.add_gradients(static_cast<int>(optimizer.updates()));
    optimizer.step(0.05);
    return values_of(model);
  };
  const ScratchFolder folder;
  const auto [state, expected] = on_first_rank({{"data", 3}, {"tensor", 2}}, [&](Rank& rank) {
    const MixedModel model(rank);
    initialize(model, 1);
    Optimizer optimizer = make(model, true);
    take_step(model, optimizer);
    CheckpointFolder(rank, folder.path()).save(1, {{{"model", model}, {"optimizer", optimizer}}});
    const auto saved = values_of(optimizer);
    return std::pair(saved, take_step(model, optimizer));
  });
  const Checkpoint checkpoint(folder / "step-1");
  for (const std::string mesh : {"data=1", "data=2,fsdp=2", "expert=2,tensor=2"}) {
    const auto [loaded, found] = on_first_rank(Mesh::parse(mesh), [&](Rank& rank) {
      const MixedModel model(rank);
      Optimizer optimizer = make(model, true);
      checkpoint.load("model", model);
      checkpoint.load("optimizer", optimizer);
      optimizer.set_updates(1);
      const auto restored = values_of(optimizer);
      return std::pair(restored, take_step(model, optimizer));
    });
    CAPTURE(mesh);
    CHECK(loaded == state);
    for (std::size_t i = 0; i < found.size(); ++i) CHECK(largest_error(found[i], expected[i]) < 1e-6);
  }

  Rank rank;
  const MixedModel model(rank);
  freeze(model, "attention");
  initialize(model, 1);
  const std::int64_t before = rank.device().usage().live_bytes;
  Optimizer optimizer = make(model, false);
  CHECK(paths_of(optimizer) == Paths{"first_moment.table", "second_moment.table", "momentum.experts", "by_row.experts",
                                     "by_column.experts", "overall.experts"});
  constexpr std::int64_t bytes = 2 * 20 * 4 + 56 * 2 + (14 + 4 + 1) * 4;
  CHECK(rank.device().usage().live_bytes - before == bytes);
  backward(sum<"vocab embed">(model.table.value()) + sum<"experts mlp embed">(model.experts.value()));
  optimizer.step(1);
  CHECK(rank.device().usage().live_bytes - before == bytes);
}

TEST_CASE("Another rule can hand its parameters on to AdamW's") {
  const auto after_one_step = [](const std::shared_ptr<UpdateRule>& rule) {
    return on_first_rank({{"data", 2}, {"tensor", 2}}, [&](Rank& rank) {
      const MixedModel model(rank);
      initialize(model, 1);
      Optimizer optimizer(model, {{.rule = rule}}, {.zero1 = true});
      model.add_gradients(1);
      optimizer.step(0.125);
      return to_vector(model.bias.value());  // It starts as zeros.
    });
  };
  std::vector<float> expected = after_one_step(adamw_rule());
  CHECK(std::abs(expected[0] + 0.125F) < 1e-6);
  for (float& value : expected) value = -value;
  CHECK(after_one_step(std::make_shared<AscendingRule>()) == expected);

  Rank rank;
  const MixedModel model(rank);
  initialize(model, 1);
  const std::vector<AnyParameter> wrong{model.table, model.table}, right{model.query, model.query};
  CHECK_THROWS_WITH(AdamWRule().update({model.query, wrong, 1, 1, true}), says("must begin with the two moments"));
  CHECK_THROWS_WITH(AdamWRule().update_with({model.query, right, 1, 1, true}, model.table.value()),
                    says("does not have the dimensions"));
}

/// Braces with no name or with two could also be read as groups.
class DerivedOptimizer : public Optimizer {
 public:
  explicit DerivedOptimizer(const ParameterList& parameters) : Optimizer(parameters, {}, {}) {}
  DerivedOptimizer(const ParameterList& parameters, const OptimizerOptions& options)
      : Optimizer(parameters, {"a", "b"}, options) {}

  int calls = 0;

 private:
  void update(const ParameterUpdate& /*parameter*/) override { ++calls; }
};

TEST_CASE("A class that derives from Optimizer is its own rule, also when it is copied") {
  Rank rank;
  const MixedModel model(rank);
  initialize(model, 1);
  CHECK(ParameterList(DerivedOptimizer(model)).size() == 0);
  const DerivedOptimizer original(model, {});
  CHECK(ParameterList(original).size() == 10);
  DerivedOptimizer copy = original;
  model.add_gradients(1);
  copy.step(1);
  CHECK(copy.calls == 5);
  CHECK(original.calls == 0);
  model.add_gradients(1);
  CHECK_THROWS_WITH(Optimizer(static_cast<const Optimizer&>(copy)).step(1), says("must override update"));
}

}  // namespace
}  // namespace tessera::test
