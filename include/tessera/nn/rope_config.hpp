#pragma once
// RoPE's frequencies, and their scaling for long contexts: linear, Llama 3's and YaRN.

#include <cstdint>
#include <optional>
#include <vector>

namespace tessera {

/// How rotary frequencies are stretched for contexts longer than those of pre-training.
enum class RopeKind : std::uint8_t {
  none,    ///< No frequency is scaled.
  linear,  ///< Every frequency is divided by the factor.
  llama3,  ///< Low frequencies are divided, high ones kept, and those between blended.
  yarn,    ///< As `llama3`, with another blend, and with an amplitude.
};

/// Rotary position settings. Each kind reads only the members that name it.
struct RopeConfig {
  double base = 10000;                       ///< Pair i of a width r turns by `base^(-2i/r)` per position.
  RopeKind kind = RopeKind::none;            ///< The scaling.
  double factor = 1;                         ///< linear, llama3, yarn: what scaled frequencies are divided by.
  std::int64_t original_positions = 0;       ///< llama3, yarn: the context of pre-training.
  double low_frequency_factor = 1;           ///< llama3: a pair with fewer turns in that context is scaled.
  double high_frequency_factor = 4;          ///< llama3: one with more is kept, and those between are blended.
  double beta_slow = 1;                      ///< yarn: a pair with fewer turns in that context is scaled.
  double beta_fast = 32;                     ///< yarn: one with more is kept, and those between are blended.
  bool truncate = true;                      ///< yarn: widens the blended range to whole pairs.
  std::optional<double> attention_factor{};  ///< yarn: the amplitude, if it is not to be derived.
  double mscale = 0;                         ///< yarn: weighs the amplitude's numerator, if neither weight is 0.
  double mscale_all_dim = 0;                 ///< yarn: weighs its denominator.

  friend bool operator==(const RopeConfig&, const RopeConfig&) = default;
};

/// The frequencies and the amplitude that `rope` takes.
struct RopeTable {
  std::vector<float> frequencies;  ///< Radians per position, for each pair.
  float amplitude = 1;             ///< Multiplies cosines and sines.
};

/// The table for `width` rotated elements: transformers' `inv_freq` and `attention_factor`. Throws `InputError` for an
/// odd width or impossible settings.
RopeTable rope_table(const RopeConfig& config, std::int64_t width);

}  // namespace tessera
