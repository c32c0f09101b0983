// Frequencies are rounded to float32 at the same steps as in transformers, since positions multiply any difference.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nn/yarn_gain.hpp"
#include "runtime/refuse.hpp"
#include "tessera/nn/rope_config.hpp"

namespace tessera {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;

void check(const RopeConfig& config, std::int64_t width) {
  const auto require = [](bool holds, std::string_view rule, double value) {
    if (!holds) detail::refuse("rope_table", "{}, not {}", rule, value);
  };
  require(width > 0 && width % 2 == 0, "the width must be positive and even", static_cast<double>(width));
  require(config.base > 1, "the base must be above 1", config.base);
  require(config.factor > 0, "the factor must be positive", config.factor);
  if (config.kind == RopeKind::llama3 || config.kind == RopeKind::yarn) {
    require(config.original_positions > 0, "original_positions must be positive",
            static_cast<double>(config.original_positions));
    const double slow = config.kind == RopeKind::yarn ? config.beta_slow : config.low_frequency_factor;
    const double fast = config.kind == RopeKind::yarn ? config.beta_fast : config.high_frequency_factor;
    require(slow > 0 && slow <= fast, "the slow limit must be positive and at most the fast one", slow);
  }
}

float llama3_frequency(const RopeConfig& config, float frequency) {
  const auto context = static_cast<double>(config.original_positions);
  const auto factor = static_cast<float>(config.factor);
  const float wavelength = 1 / frequency * static_cast<float>(full_turn);
  if (wavelength >= context / config.low_frequency_factor) return frequency / factor;
  if (wavelength < context / config.high_frequency_factor) return frequency;
  const float turns = 1 / wavelength * static_cast<float>(context);
  const float kept = (turns - static_cast<float>(config.low_frequency_factor)) /
                     static_cast<float>(config.high_frequency_factor - config.low_frequency_factor);
  return (1 - kept) * frequency / factor + kept * frequency;
}

// The share of a pair's frequency that stays unscaled.
float yarn_kept_share(const RopeConfig& config, std::int64_t width, std::int64_t pair) {
  const auto pair_with_turns = [&](double turns) {
    const double inverse_frequency = static_cast<double>(config.original_positions) / (turns * full_turn);
    return static_cast<double>(width) * std::log(inverse_frequency) / (2 * std::log(config.base));
  };
  double first = pair_with_turns(config.beta_fast);
  double last = pair_with_turns(config.beta_slow);
  first = std::max(config.truncate ? std::floor(first) : first, 0.0);
  last = std::min(config.truncate ? std::ceil(last) : last, static_cast<double>(width - 1));
  const auto span = static_cast<float>(last == first ? 0.001 : last - first);
  return 1 - std::clamp((static_cast<float>(pair) - static_cast<float>(first)) / span, 0.0F, 1.0F);
}

double yarn_amplitude(const RopeConfig& config) {
  return config.attention_factor.value_or(
      detail::usual_yarn_amplitude(config.factor, config.mscale, config.mscale_all_dim));
}

float pair_frequency(const RopeConfig& config, std::int64_t width, std::int64_t pair) {
  const float exponent = static_cast<float>(2 * pair) / static_cast<float>(width);
  const auto period = static_cast<float>(std::pow(double{static_cast<float>(config.base)}, double{exponent}));
  const auto factor = static_cast<float>(config.factor);
  if (config.kind == RopeKind::linear) return 1 / period / factor;
  if (config.kind == RopeKind::llama3) return llama3_frequency(config, 1 / period);
  if (config.kind == RopeKind::yarn) {
    const float kept = yarn_kept_share(config, width, pair);
    return 1 / (factor * period) * (1 - kept) + 1 / period * kept;
  }
  return 1 / period;
}

}  // namespace

RopeTable rope_table(const RopeConfig& config, std::int64_t width) {
  check(config, width);
  RopeTable table;
  for (std::int64_t pair = 0; pair < width / 2; ++pair)
    table.frequencies.push_back(pair_frequency(config, width, pair));
  if (config.kind == RopeKind::yarn) table.amplitude = static_cast<float>(yarn_amplitude(config));
  return table;
}

}  // namespace tessera
