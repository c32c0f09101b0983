#pragma once
// The settings that `tessera train` takes unless it is told others, for loops of your own. The routers' are
// `default_balancing`.

#include <cstdint>

#include "tessera/models/create_model.hpp"

namespace tessera {

/// The peak learning rate: 3e-4 from scratch, and 2e-5 from trained weights, which a larger one makes forget.
double default_learning_rate(Start start);

/// The rows in a step, for data that has `rows`.
std::int64_t default_batch(Start start, std::int64_t rows);

/// 100, but from trained weights no more than make three passes over data that has `rows`. At least 1.
std::int64_t default_steps(Start start, std::int64_t rows, std::int64_t batch);

}  // namespace tessera
