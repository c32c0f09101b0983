#pragma once
// The hardware that the planner knows, and files that describe others.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/hardware.hpp"

namespace tessera {

/// Every name that `find_hardware` knows.
std::vector<std::string> hardware_names();

/// A description that is built in, such as "h100".
std::optional<Hardware> find_hardware(std::string_view name);

/// Reads a JSON object of `Hardware`'s fields. Missing fields come from the built-in hardware that the key `like`
/// names, or keep their defaults.
Hardware read_hardware(const std::filesystem::path& file);

}  // namespace tessera
