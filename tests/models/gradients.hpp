#pragma once

#include <string>
#include <vector>

#include "support/ranks.hpp"
#include "tessera/tessera.hpp"

namespace tessera::test {

/// What one step left in a model.
struct StepTrace {
  float loss = 0;
  std::vector<std::vector<float>> gradients{};
  std::vector<ExpertLoad> loads{};
};

/// Takes the gradients and the routers' counts out of the model.
inline StepTrace take_step(const LanguageModel& model, float loss = 0) {
  StepTrace trace{loss, {}, model.finish_step(false)};
  for (const NamedParameter& entry : ParameterList(model)) {
    if (!entry.parameter.trainable()) continue;
    trace.gradients.push_back(to_vector(entry.parameter.gradient()));
    entry.parameter.clear_gradient();
  }
  return trace;
}

/// The largest error in any parameter's gradient, relative to that gradient's size.
inline double gradient_error(const StepTrace& actual, const StepTrace& expected) {
  double largest = 0;
  for (std::size_t i = 0; i < expected.gradients.size(); ++i) {
    const std::vector<float>& wanted = expected.gradients[i];
    largest = std::max(largest, largest_error(actual.gradients.at(i), wanted) / (largest_magnitude(wanted) + 1e-12));
  }
  return largest;
}

inline const DenseConfig tiny_base{.vocab_size = 32,
                                   .hidden_size = 16,
                                   .intermediate_size = 16,
                                   .layers = 2,
                                   .heads = 2,
                                   .kv_heads = 1,
                                   .head_dim = 8,
                                   .initializer_range = 0.3F};

inline Qwen3Moe<> tiny_moe(Rank& rank, const DecoderOptions& options = {.balance_weight = 0.5F}) {
  Qwen3Moe<> model(rank, {.base = tiny_base, .experts = {.router = {.experts = 4}, .expert_width = 8}}, options);
  initialize(model, 1);
  return model;
}

/// Six positions a row, of which some are not scored.
inline TokenBatch tiny_rows(std::int64_t rows) {
  TokenBatch batch = TokenData::synthetic({.vocabulary = 32, .length = 6}).batch(0, rows);
  batch.targets[1] = batch.targets[2] = batch.targets[9] = ignored_target;
  return batch;
}

inline Batch own_share(Rank& rank, const TokenBatch& all) {
  const auto [index, count] = Batch::share_of(rank);
  return Batch::from_local(rank, all.slice(all.rows / count * index, all.rows / count));
}

}  // namespace tessera::test
