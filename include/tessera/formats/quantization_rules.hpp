#pragma once
// Quantization rules as JSON, with Qwix's keys. docs/quantization.md describes the format.

#include <string>
#include <string_view>
#include <vector>

#include "tessera/nn/quantization.hpp"

namespace tessera {

/// Throws an `InputError` that starts with `origin` for an unknown key, a wrong value or an impossible recipe.
std::vector<QuantizationRule> parse_quantization_rules(std::string_view json, const std::string& origin);

}  // namespace tessera
