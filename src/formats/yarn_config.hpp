#pragma once
// YaRN's `attn_factor`. It multiplies the usual amplitude, as in YaRN's own code and in vLLM. transformers ignores it,
// and reads only `attention_factor`, which replaces that amplitude.

#include <optional>
#include <string>

#include "tessera/io/model_config.hpp"

namespace tessera::detail {

/// The amplitude that the `attn_factor` of the rotary settings in `section` gives, if there is one.
std::optional<double> amplitude_from_attn_factor(const ModelConfig& config, const std::string& section);

/// Adds the equivalent `attention_factor` beside an `attn_factor`, so that transformers computes the same model.
void spell_out_yarn_amplitude(ModelConfig& config);

}  // namespace tessera::detail
