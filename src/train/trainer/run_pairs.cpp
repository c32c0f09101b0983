#include "train/trainer/run_pairs.hpp"

#include <fmt/format.h>

#include "train/trainer/loader.hpp"

namespace tessera::detail {
namespace {

TrainingData pairs_in_order(const PreferenceData& data) {
  return {[data](const Rank& /*rank*/, std::int64_t first, std::int64_t count) { return data.batch(first, count); },
          data.pairs(), data.length(), data.fingerprint()};
}

TrainingData pairs_in_epochs(const PreferenceData& data, const RunSettings& settings) {
  TrainingData stream = pairs_in_order(data);
  const std::optional<std::uint64_t> shuffle = *settings.no_shuffle ? std::nullopt : std::optional(*settings.seed);
  stream.read = [data, shuffle](const Rank& /*rank*/, std::int64_t first, std::int64_t count) {
    return data.training_batch(first, count, shuffle);
  };
  return stream;
}

}  // namespace

void open_run_pairs(RunInputs& run, const Reporter& reporter) {
  const RunSettings& settings = run.settings;
  const std::int64_t vocabulary = run.source.vocabulary();
  if (run.options.validation) run.validation = checked_loader(*run.options.validation, "validation", vocabulary);
  if (!run.options.data) run.pairs = run.source.open_preferences(settings);
  if (settings.held_out) {
    if (!run.pairs) throw InputError("--validation: a share cannot be held out of TrainerOptions::data; name files");
    const auto [training, validation] = run.pairs->split(*settings.held_out);
    run.pairs = training;
    if (!run.validation) run.validation = pairs_in_order(validation);
    reporter.note(fmt::format("holding out {} pairs for validation", validation.pairs()));
  }
  run.training =
      run.pairs ? pairs_in_epochs(*run.pairs, settings) : checked_loader(run.options.data.value(), "data", vocabulary);
  if (run.validation || settings.validation->empty()) return;
  DataSettings held_out = settings;
  held_out.data = *settings.validation;
  run.validation = pairs_in_order(run.source.open_preferences(held_out));
}

}  // namespace tessera::detail
