#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/io/model_config.hpp"
#include "tessera/models/registry.hpp"

namespace tessera {

/// The config of a named size, such as "qwen3-0.6b", in any case. The name of an `UnsupportedModel` is an `InputError`.
std::optional<ModelConfig> find_preset(std::string_view name, const ModelRegistry& registry = {});

/// Where a preset's weights are published, such as "Qwen/Qwen3-0.6B". Nothing for the sizes that exist for tests.
std::optional<std::string> preset_hub_id(std::string_view name, const ModelRegistry& registry = {});

/// The names of all presets.
std::vector<std::string> preset_names(const ModelRegistry& registry = {});

}  // namespace tessera
