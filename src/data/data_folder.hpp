#pragma once

#include "tessera/data/token_data.hpp"

namespace tessera::detail {

/// The data files in a folder and below it, in the order of their paths' bytes. Throws if there are none, if they are
/// of several splits, or if they mix prose, rows and ids.
DataSource source_in_folder(const std::filesystem::path& folder);

/// The same paths, with each folder replaced by its data files.
std::vector<std::filesystem::path> with_folders_listed(const std::vector<std::filesystem::path>& paths);

}  // namespace tessera::detail
