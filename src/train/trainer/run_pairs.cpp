#include "train/trainer/run_pairs.hpp"

#include <fmt/format.h>

#include "train/trainer/loader.hpp"

namespace tessera::detail {

void open_run_pairs(RunInputs& run, const Reporter& reporter) {
  const RunSettings& settings = run.settings;
  const std::int64_t vocabulary = run.source.vocabulary();
  if (run.options.validation) run.validation = checked_loader(*run.options.validation, "validation", vocabulary);
  if (!run.options.data) run.pairs = run.source.open_preferences(settings, run.shared_folder());
  if (settings.held_out) {
    if (!run.pairs) throw InputError("--validation: a share cannot be held out of TrainerOptions::data; name files");
    const auto [training, validation] = run.pairs->split(*settings.held_out);
    run.pairs = training;
    if (!run.validation) run.validation = in_order(validation, validation.pairs());
    reporter.note(fmt::format("holding out {} pairs for validation", validation.pairs()));
  }
  run.training = run.pairs ? in_epochs(*run.pairs, run.pairs->pairs(), settings)
                           : checked_loader(run.options.data.value(), "data", vocabulary);
  if (run.validation || settings.validation->empty()) return;
  DataSettings held_out = settings;
  held_out.data = *settings.validation;
  const PreferenceData pairs = run.source.open_preferences(held_out, run.shared_folder());
  run.validation = in_order(pairs, pairs.pairs());
}

}  // namespace tessera::detail
