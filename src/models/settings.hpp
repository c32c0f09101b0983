#pragma once

#include <string>
#include <vector>

#include "tessera/models/any_config.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// Applies each `key=value` of a program's `--set`.
inline ModelConfig with_settings(ModelConfig config, const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) throw InputError("--set: '" + setting + "' is not of the form key=value");
    apply_setting(config, setting.substr(0, equals), setting.substr(equals + 1));
  }
  return config;
}

}  // namespace tessera::detail
