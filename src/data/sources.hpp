#pragma once

#include "tessera/data/token_data.hpp"

namespace tessera::detail {

/// What messages call these files.
std::string origin_of(const std::vector<std::filesystem::path>& files);

/// One for each source, or none if they have no weights. Throws for a source without files or with a wrong weight.
std::vector<double> weights_of(const std::vector<DataSource>& sources);

/// The files of each source, with folders listed. Sources without weights are read as one.
std::vector<std::vector<std::filesystem::path>> file_groups(const std::vector<DataSource>& sources);

}  // namespace tessera::detail
