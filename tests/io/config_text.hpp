#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "tessera/io/model_config.hpp"

namespace tessera::test {

/// Inputs, each with a part of the message that refuses it.
using Refusals = std::initializer_list<std::pair<std::string, std::string>>;

inline ModelConfig parse(std::string_view json) { return ModelConfig::parse(json, "my.json"); }

/// A config of this `model_type` with further JSON members.
inline ModelConfig config_of(const std::string& type, const std::string& members = "") {
  return parse(R"({"model_type": ")" + type + '"' + (members.empty() ? "" : ",") + members + "}");
}

}  // namespace tessera::test
