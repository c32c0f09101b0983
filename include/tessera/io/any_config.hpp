#pragma once

#include <string>
#include <variant>
#include <vector>

#include "tessera/io/sparse_configs.hpp"

namespace tessera {

/// The config of any shipped family. Later releases may add alternatives.
using AnyConfig = std::variant<DenseConfig, Qwen3MoeConfig, Qwen3CustomMoeConfig, DeepSeekConfig>;

/// Reads the family that `model_type` names. Any other is an `InputError` that names it.
AnyConfig read_any_config(const ModelConfig& config);

/// What every family has: the vocabulary, the stream's width, the layers and so on.
const DenseConfig& base_of(const AnyConfig& config);

/// Every key that the config's family reads or passes over knowingly.
std::vector<std::string> config_keys(const ModelConfig& config);

}  // namespace tessera
