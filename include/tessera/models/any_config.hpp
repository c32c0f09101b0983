#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tessera/models/deepseek/config.hpp"
#include "tessera/models/hybrid/config.hpp"
#include "tessera/models/qwen3_custom_moe/config.hpp"
#include "tessera/models/qwen3_moe/config.hpp"

namespace tessera {

/// The config of any shipped family. Later releases may add alternatives.
using AnyConfig = std::variant<DenseConfig, Qwen3MoeConfig, Qwen3CustomMoeConfig, DeepSeekConfig, HybridConfig>;

/// Reads the family that `model_type` names. Any other is an `InputError` that names it.
AnyConfig read_any_config(const ModelConfig& config);

/// What every family has: the vocabulary, the stream's width, the layers and so on.
const DenseConfig& base_of(const AnyConfig& config);

/// Every key that the config's family reads or passes over knowingly.
std::vector<std::string> config_keys(const ModelConfig& config);

/// Changes one setting, as `--set` does. An unknown key is an `InputError` with a suggestion.
///
/// A key of the language model reaches into `text_config` by itself, and a rotary one into `rope_parameters` too. A
/// `layer_types` is cut to fewer layers. If it only spells out `full_attention_interval`, it follows any change to that
/// or to the number of layers.
void apply_setting(ModelConfig& config, std::string_view key, std::string_view value);

}  // namespace tessera
