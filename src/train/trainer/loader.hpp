#pragma once

#include <cstdint>
#include <string>

#include "tessera/train/trainer.hpp"

namespace tessera::detail {

/// A user's loader whose `read` throws `InputError` for rows that a step would fail on or misread, while the run can
/// still be saved. Its fingerprint also covers the number of rows. `name` is its member of `TrainerOptions`.
TrainingData checked_loader(TrainingData data, const std::string& name, std::int64_t vocabulary);

/// A loader for a `TokenData` or a `PreferenceData` that has so many `rows`, read once in order.
template <class Data>
TrainingData in_order(const Data& data, std::int64_t rows) {
  return {[data](const Rank& /*rank*/, std::int64_t first, std::int64_t count) { return data.batch(first, count); },
          rows, data.length(), data.fingerprint()};
}

/// The same, read in the endless order that the settings give.
template <class Data>
TrainingData in_epochs(const Data& data, std::int64_t rows, const TrainSettings& settings) {
  const std::optional<std::uint64_t> shuffle = *settings.no_shuffle ? std::nullopt : std::optional(*settings.seed);
  return {[data, shuffle](const Rank& /*rank*/, std::int64_t first, std::int64_t count) {
            return data.training_batch(first, count, shuffle);
          },
          rows, data.length(), data.fingerprint()};
}

}  // namespace tessera::detail
