// GPT-2 as a family from outside the library. Once it is in a registry, it has all that the shipped families have:
//
//   gpt2 eval  --model=openai-community/gpt2 --data=book.txt --mesh=tensor=2
//   gpt2 train --model=openai-community/gpt2 --data=book.txt --steps=20 --out=tuned
//   gpt2 plan  --model=gpt2-xl --mesh=fsdp=8 --batch=8 --seq=1024
//
// The options are those of the `tessera` program. transformers loads the folder `tuned`.

#include <cstdio>
#include <exception>
#include <string>
#include <tessera/plan/training_planner.hpp>
#include <tessera/train/passes.hpp>
#include <tessera/train/trainer.hpp>

#include "family.hpp"

using namespace tessera;

namespace {

void evaluate_model(const TrainSettings& settings, const SourceOptions& options) {
  const ModelSource source(settings, options);
  const TokenData data = source.open_data(settings);
  source.launch([&](Rank& rank) {
    const double loss = evaluate(*source.load(rank), data, /*batch_rows=*/4).loss;
    if (rank.is_first()) std::printf("loss %.6f\n", loss);
  });
}

void train_model(const TrainSettings& settings, const SourceOptions& options) {
  const auto print = [](const RunState& run, StepReport& report) {
    if (run.model.rank().is_first()) std::printf("step %s loss %.6f\n", std::to_string(run.step).c_str(), report.loss);
  };
  ModelTrainer(settings, {.source = options, .hooks = {.after_step = print}}).run();
}

void plan_model(const TrainSettings& settings, const SourceOptions& options) {
  const Plan plan = TrainingPlanner(settings, {.source = options}).plan();
  std::printf("%s parameters, and a peak of %.1f MiB on each rank\n", std::to_string(plan.parameters).c_str(),
              static_cast<double>(plan.memory.peak()) / (1 << 20));
}

}  // namespace

int main(int argc, char** argv) try {
  SourceOptions options;
  options.registry.add(gpt2::family());

  TrainSettings settings;
  for (int i = 2; i < argc; ++i) settings.set(argv[i]);
  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "eval") {
    evaluate_model(settings, options);
  } else if (command == "train") {
    train_model(settings, options);
  } else if (command == "plan") {
    plan_model(settings, options);
  } else {
    throw InputError("usage: gpt2 eval|train|plan --model=NAME [--OPTION=VALUE ...]");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpt2: %s\n", error.what());
  return 2;
}
