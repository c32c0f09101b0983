#pragma once

#include <filesystem>
#include <string>

namespace tessera::detail {

/// The hub tags a large file with its SHA-256, and a small one with Git's hash, which is SHA-1 or SHA-256. Any other
/// tag proves nothing, and passes.
bool matches_tag(const std::filesystem::path& file, const std::string& tag);

}  // namespace tessera::detail
