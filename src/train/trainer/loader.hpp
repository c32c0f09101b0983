#pragma once

#include <cstdint>
#include <string>

#include "tessera/train/trainer.hpp"

namespace tessera::detail {

/// A user's loader whose `read` throws `InputError` for rows that a step would fail on or misread, while the run can
/// still be saved. Its fingerprint also covers the number of rows. `name` is its member of `TrainerOptions`.
TrainingData checked_loader(TrainingData data, const std::string& name, std::int64_t vocabulary);

}  // namespace tessera::detail
