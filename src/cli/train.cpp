#include <fmt/format.h>
#include <sys/resource.h>

#include "commands.hpp"
#include "console.hpp"
#include "results.hpp"
#include "tessera/train/trainer.hpp"

namespace tessera::cli {
namespace {

std::int64_t peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

/// The first rank shows a bar of the steps.
TrainerHooks progress_hooks(Console& console) {
  const auto shows = [](const RunState& run) { return run.model.rank().is_first(); };
  TrainerHooks hooks;
  hooks.on_start = [&console, shows](const RunState& run) {
    if (shows(run)) console.steps.emplace(true, "step", run.step, *run.settings.steps);
  };
  hooks.after_step = [&console, shows](const RunState& run, const StepReport& step) {
    if (shows(run))
      console.steps->update(run.step, fmt::format("loss {:.4f}  {:.0f} tokens/s", run.loss, step.tokens_per_s));
  };
  hooks.on_end = [&console, shows](const RunState& run) {
    if (shows(run)) console.steps.reset();
  };
  return hooks;
}

}  // namespace

void run_train(const TrainCommand& command) {
  Console console;
  const ModelTrainer trainer(
      command.settings,
      {.source = {.reporter = console.reporter()}, .hooks = progress_hooks(console), .catch_signals = true});
  trainer.source().launch([&](Rank& rank) {
    const TrainResult run = trainer.run(rank);
    std::string summary = fmt::format("loss {:.4f} after {} step{}", run.loss, run.steps, run.steps == 1 ? "" : "s");
    if (run.interrupted()) {
      summary +=
          fmt::format(" of {}: interrupted; {}", run.total_steps,
                      command.settings.out->empty() ? "without --out, nothing was saved" : "continue with --resume");
    }
    Json result{{"loss", run.loss}, {"steps", run.steps}, {"interrupted", run.interrupted()}};
    add_counts(result, trainer.pairs() ? trainer.pairs()->counts() : trainer.data().value().counts());
    if (run.validation_loss) result["validation_loss"] = *run.validation_loss;
    result["peak_mib"] = peak_mebibytes();
    report(rank, command.json, result, summary + '\n');
  });
}

}  // namespace tessera::cli
