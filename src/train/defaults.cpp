#include "tessera/train/defaults.hpp"

#include <algorithm>
#include <cmath>

namespace tessera {
namespace {

constexpr std::int64_t usual_steps = 100, usual_batch = 8, most_passes = 3;

}  // namespace

double default_learning_rate(Start start) { return start == Start::from_trained ? 2e-5 : 3e-4; }

double default_learning_rate(const FineTuning& run) {
  if (run.preferences) return run.adapter ? 2e-5 : 2e-6;
  if (!run.adapter) return default_learning_rate(Start::from_trained);
  // AdamW moves every element of A alike, so a step changes a wider model's outputs more.
  const double rate = std::min(0.024 / std::sqrt(static_cast<double>(std::max<std::int64_t>(run.width, 1))), 1e-3);
  return std::round(rate * 1e5) / 1e5;
}

std::int64_t default_batch(Start start, std::int64_t rows) {
  if (start == Start::from_scratch) return usual_batch;
  // Three passes over a small file in full batches are too few steps to learn it at a rate that does no harm.
  constexpr std::int64_t fewest_steps = 50;
  return std::clamp<std::int64_t>(most_passes * rows / fewest_steps, 1, usual_batch);
}

std::int64_t default_steps(Start start, std::int64_t rows, std::int64_t batch) {
  if (batch < 1) throw InputError("default_steps: a batch has at least one sequence");
  if (start == Start::from_scratch) return usual_steps;
  return std::clamp<std::int64_t>(most_passes * rows / batch, 1, usual_steps);
}

}  // namespace tessera
