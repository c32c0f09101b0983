#include "tessera/train/generate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/hash.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {
namespace {

/// `draw` is uniform in [0, 1).
std::int32_t sample(const std::vector<float>& logits, double temperature, double draw) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    throw Error("generate: the model's logits are not finite");
  }
  const auto likeliest = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<std::int32_t>(likeliest - logits.begin());
  std::vector<double> cumulative;
  cumulative.reserve(logits.size());
  double total = 0;
  for (const float logit : logits) cumulative.push_back(total += std::exp((logit - *likeliest) / temperature));
  const auto chosen = std::ranges::upper_bound(cumulative, draw * total);
  return static_cast<std::int32_t>(std::min(chosen, cumulative.end() - 1) - cumulative.begin());
}

}  // namespace

std::vector<std::int32_t> generate(const LanguageModel& model, std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  if (prompt.empty()) throw InputError("generate: the prompt is empty, and the model needs one token to continue from");
  if (options.temperature < 0 || !std::isfinite(options.temperature)) {
    throw InputError(
        fmt::format("generate: the temperature is {}, not a finite number of 0 or more", options.temperature));
  }
  if (options.context && *options.context < 1) throw InputError("generate: the context must hold at least one token");

  const NoGradients untracked(model.rank());
  TokenBatch batch{.rows = 1, .inputs = std::move(prompt)};
  std::vector<std::int32_t> tokens;
  while (std::ssize(tokens) < options.max_tokens) {
    batch.length = std::min(std::ssize(batch.inputs), options.context.value_or(std::ssize(batch.inputs)));
    batch.inputs.erase(batch.inputs.begin(), batch.inputs.end() - batch.length);
    const double draw = static_cast<double>(detail::hash_step(options.seed, tokens.size()) >> 11) * 0x1p-53;
    const std::int32_t token = sample(to_vector(model.logits(batch, batch.length - 1)), options.temperature, draw);
    tokens.push_back(token);
    batch.inputs.push_back(token);
    if (options.on_token) options.on_token(token);
    if (std::ranges::count(options.stop_ids, token) > 0) break;
  }
  return tokens;
}

}  // namespace tessera
