#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/io/model_config.hpp"
#include "tessera/nn/rope_config.hpp"

namespace tessera {

/// Where a config keeps one set of rotary settings. A model with several sets has other keys for each.
struct RopeSpelling {
  std::string base_key = "rope_theta";          ///< The base, in configs of transformers 4.
  std::string scaling_key = "rope_scaling";     ///< The object with the scaling in those. Empty if they have none.
  std::string section_key = "rope_parameters";  ///< The object with both, in configs of transformers 5.
  double default_base = 10000;                  ///< The base if the config has none.
};

/// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`, of a model with a context of `max_positions`.
///
/// Throws `InputError` for an unknown kind or key, for spellings that disagree, and for a `partial_rotary_factor` other
/// than 1. Keys in `family_keys`, such as that one, are left to the caller.
RopeConfig read_rope(const ModelConfig& config, std::int64_t max_positions,
                     const std::vector<std::string>& family_keys = {}, const RopeSpelling& spelling = {});

/// How many of a head's `width` elements `partial_rotary_factor` asks to rotate. Throws `InputError` unless that is a
/// whole number of pairs.
std::int64_t read_rotary_dim(const ModelConfig& config, std::int64_t width, double default_factor);

/// Every key that `read_rope` knows, for `ModelConfig::check_key`.
std::vector<std::string> rope_keys();

}  // namespace tessera
