// A mixture of experts that tessera does not ship, with its own router, operation, logical rules and optimizer. It
// learns the bytes of a text. docs/extending.md is the guide to these files, and arguments.hpp has the command line.

#include <exception>
#include <iostream>
#include <limits>
#include <tessera/plan/report.hpp>
#include <tessera/runtime/launch.hpp>

#include "arguments.hpp"
#include "trainer.hpp"

namespace custom_moe {
namespace {

/// The figures of one step on the first rank that both a plan and a real run give.
void print_costs(std::int64_t parameters, std::int64_t peak_bytes, const std::vector<Traffic>& collectives) {
  std::cout << "parameters: " << parameters << "\npeak bytes: " << peak_bytes << '\n';
  for (const auto& [kind, axes, dtype, calls, bytes] : collectives) {
    std::cout << "sent by " << calls << ' ' << to_string(kind) << " of " << to_string(dtype) << " over "
              << to_string(axes) << ": " << bytes << '\n';
  }
}

void print_last_step(Rank& rank, const Trainer& trainer, std::int64_t fp8_products) {
  std::int64_t parameters = 0, state_bytes = 0;
  for (const NamedParameter& entry : ParameterList(trainer.model))
    parameters += entry.parameter.trainable() ? element_count(sizes(entry.parameter.shape())) : 0;
  for (const NamedParameter& entry : ParameterList(trainer.optimizer))
    state_bytes += entry.parameter.value().local().bytes();
  print_costs(parameters, rank.device().usage().peak_bytes, rank.communicator().traffic());
  std::cout << "optimizer bytes: " << state_bytes << "\nfp8 products: " << fp8_products << '\n';
}

void print_loss(const CosineMoe& model, const TokenData& text) {
  const double loss = evaluate(model, text, /*batch_rows=*/64).loss;
  if (model.rank().is_first()) std::cout << "loss on the whole text: " << loss << '\n';
}

void train(Rank& rank, const Arguments& arguments, const TokenData& text) {
  Trainer trainer(rank, arguments.recipe, arguments.zero1);
  std::optional<CheckpointFolder> checkpoints;
  if (arguments.out) trainer.resume(checkpoints.emplace(rank, *arguments.out / "checkpoints"));

  while (trainer.steps_done < arguments.steps) {
    rank.communicator().reset_traffic();
    const std::int64_t products_before = rank.device().usage().fp8_products;
    const float loss = trainer.step(text);
    if (!rank.is_first()) continue;
    std::cout << "step " << trainer.steps_done << ": " << loss << '\n';
    if (trainer.steps_done == arguments.steps)
      print_last_step(rank, trainer, rank.device().usage().fp8_products - products_before);
  }
  if (!checkpoints) return;
  trainer.save(*checkpoints);
  trainer.export_to(*arguments.out);
  print_loss(trainer.model, text);
}

void evaluate_export(Rank& rank, const std::filesystem::path& folder, const TokenData& text) {
  const CosineMoe model(rank, Sizes(ModelConfig::read(folder)));
  load_weights(model, folder);
  print_loss(model, text);
}

void print_plan(const Arguments& arguments, const TokenData& text) {
  const Training training = [&](Rank& rank, const PlanSteps& run) {
    Trainer trainer(rank, arguments.recipe, arguments.zero1);
    run(trainer.model, [&] { trainer.step(text); });
  };
  const Hardware hardware = find_hardware("cpu").value();
  const Plan plan = plan_training(arguments.mesh, training, hardware);
  std::cout << describe(plan, hardware) << '\n';
  print_costs(plan.parameters, plan.memory.peak(), plan.collectives);
}

void run_command(const Arguments& arguments) {
  const TokenData text = TokenData::open(arguments.text, {.vocabulary = Sizes::vocabulary, .default_length = 32});
  if (arguments.command == "train") {
    launch(arguments.mesh, [&](Rank& rank) { train(rank, arguments, text); });
  } else if (arguments.command == "plan") {
    print_plan(arguments, text);
  } else if (arguments.command == "eval" && arguments.model) {
    launch(arguments.mesh, [&](Rank& rank) { evaluate_export(rank, *arguments.model, text); });
  } else {
    throw InputError(usage);
  }
}

}  // namespace
}  // namespace custom_moe

int main(int argc, char** argv) try {
  std::cout.precision(std::numeric_limits<float>::max_digits10);
  custom_moe::run_command(custom_moe::Arguments(std::vector<std::string>(argv + 1, argv + argc)));
} catch (const tessera::InputError& error) {
  std::cerr << error.what() << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
