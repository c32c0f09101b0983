#pragma once
// The JSON of configs. Python writes `Infinity`, `-Infinity` and `NaN` there, which are kept as numbers so spelled.

#include "formats/json.hpp"

namespace tessera::detail {

Json parse_config_json(std::string_view source, const std::string& origin);
Json read_config_json(const std::filesystem::path& path);

}  // namespace tessera::detail
