#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/io/model_config.hpp"

namespace tessera {

/// The config of a named size, such as "qwen3-0.6b", in any case. Qwen3-VL, -Omni and DeepSeek-V3.2 are `InputError`s.
std::optional<ModelConfig> find_preset(std::string_view name);

/// Where its weights are published, such as "Qwen/Qwen3-0.6B". Nothing for the sizes that exist for tests.
std::optional<std::string> preset_hub_id(std::string_view name);

/// Every name that `find_preset` knows.
std::vector<std::string> preset_names();

}  // namespace tessera
