#pragma once
// The default hyperparameters of `tessera train`, for loops of your own. For MoE routers, see `default_balancing`.

#include <cstdint>

#include "tessera/models/create_model.hpp"

namespace tessera {

/// The peak learning rate: 3e-4 from scratch, and 2e-5 for fine-tuning, where a larger rate causes forgetting.
double default_learning_rate(Start start);

/// What a fine-tuning run does, as far as its learning rate depends on that.
struct FineTuning {
  bool adapter = false;       ///< Only a LoRA adapter is trained.
  bool preferences = false;   ///< The objective is DPO.
  std::int64_t width = 4096;  ///< The model's hidden size.
};

/// The peak learning rate for such a run. An adapter takes 0.024 / sqrt(width), and at most 0.001. DPO takes 2e-6, or
/// 2e-5 with an adapter.
double default_learning_rate(const FineTuning& run);

/// The batch size, in rows, for a data set of `rows` rows.
std::int64_t default_batch(Start start, std::int64_t rows);

/// The number of steps: 100, but for fine-tuning at most three epochs of a data set of `rows` rows. At least 1.
std::int64_t default_steps(Start start, std::int64_t rows, std::int64_t batch);

}  // namespace tessera
