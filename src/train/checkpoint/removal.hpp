#pragma once

#include <filesystem>
#include <string_view>

namespace tessera::detail {

/// The same path with `prefix` before its last part.
std::filesystem::path with_prefix(std::string_view prefix, const std::filesystem::path& checkpoint);

/// Renames a checkpoint to `damaged-step-N` rather than deleting it, since its intact parts may be wanted.
void set_aside(const std::filesystem::path& checkpoint);

/// Removes what a checkpoint's manifest lists. Other files move to `kept-from-step-N`, and a folder without a readable
/// manifest is set aside.
void remove_checkpoint(const std::filesystem::path& checkpoint);

/// Removes what killed saves and removals left in a folder of checkpoints.
void remove_partial_checkpoints(const std::filesystem::path& folder);

}  // namespace tessera::detail
