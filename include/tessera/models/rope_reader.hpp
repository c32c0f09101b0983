#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tessera/io/model_config.hpp"
#include "tessera/nn/rope_config.hpp"

namespace tessera {

/// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`, of a model with a context of `max_positions`.
///
/// Throws `InputError` for an unknown kind or key, for spellings that disagree, and for a `partial_rotary_factor` other
/// than 1. Keys in `family_keys`, such as that one, are left to the caller.
RopeConfig read_rope(const ModelConfig& config, std::int64_t max_positions,
                     const std::vector<std::string>& family_keys = {});

/// How many of a head's `width` elements `partial_rotary_factor` asks to rotate. Throws `InputError` unless that is a
/// whole number of pairs.
std::int64_t read_rotary_dim(const ModelConfig& config, std::int64_t width, double default_factor);

/// Every key that `read_rope` knows, for `ModelConfig::check_key`.
std::vector<std::string> rope_keys();

}  // namespace tessera
