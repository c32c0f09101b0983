#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/io/model_config.hpp"

namespace tessera {

/// The config of a named model size, such as "qwen3-0.6b". Case does not matter.
std::optional<ModelConfig> find_preset(std::string_view name);

/// Every name that `find_preset` knows.
std::vector<std::string> preset_names();

}  // namespace tessera
