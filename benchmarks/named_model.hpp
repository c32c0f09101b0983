#pragma once

#include <filesystem>
#include <string>

#include "tessera/models/presets.hpp"

namespace tessera::bench {

/// The config of a folder or else a preset, as `tessera --model` chooses.
inline ModelConfig config_named(const std::string& model) {
  const std::optional<ModelConfig> preset = std::filesystem::is_directory(model) ? std::nullopt : find_preset(model);
  return preset ? *preset : ModelConfig::read(model);
}

}  // namespace tessera::bench
