#include "recipes_benchmark.hpp"

#include <deque>

#include "median.hpp"
#include "named_model.hpp"
#include "tessera/models/create_model.hpp"
#include "tessera/models/presets.hpp"
#include "tessera/train/adamw.hpp"
#include "tessera/train/passes.hpp"

namespace tessera::bench {
namespace {

/// A model with a device of its own, so that no recipe inherits another's buffers.
class TimedTraining {
 public:
  TimedTraining(const ModelConfig& config, const Recipe& recipe)
      : model_(create_model(rank_, config, {.decoder = {.recipe = recipe}})), optimizer_(initialized(*model_)) {}

  double step(const TokenBatch& batch) {
    const double start = Timeline::now();
    accumulate_gradients(*model_, batch);
    model_->finish_step(optimizer_.step(1e-4).applied);
    return Timeline::now() - start;
  }

 private:
  static ParameterList initialized(const ParameterList& parameters) {
    initialize(parameters, 1);
    return parameters;
  }

  Rank rank_;
  std::unique_ptr<LanguageModel> model_;
  AdamW optimizer_;
};

}  // namespace

std::vector<RecipeTime> measure_recipes(const std::string& model, int rounds) {
  const ModelConfig config = config_named(model);
  const auto data = TokenData::synthetic({.vocabulary = ModelRegistry().describe(config).vocab_size, .length = 512});
  const std::vector<std::string> names = Recipe::names();  // The first quantizes nothing.
  std::deque<TimedTraining> trainings;
  for (const std::string& name : names) trainings.emplace_back(config, Recipe::named(name)).step(data.batch(0, 4));

  std::vector<std::vector<double>> seconds(names.size()), ratios(names.size());
  for (std::int64_t round = 1; round <= rounds; ++round) {
    const TokenBatch batch = data.batch(4 * round % data.rows(), 4);
    for (std::size_t turn = 0; turn < names.size(); ++turn) {
      const std::size_t i = (turn + round) % names.size();
      seconds[i].push_back(trainings[i].step(batch));
    }
    for (std::size_t i = 0; i < names.size(); ++i) ratios[i].push_back(seconds[i].back() / seconds[0].back());
  }
  std::vector<RecipeTime> times(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) times[i] = {names[i], median(seconds[i]), median(ratios[i])};
  return times;
}

}  // namespace tessera::bench
