#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tessera::detail {

/// The files that `copy_companion_files` copies.
std::vector<std::string> companion_names();

/// Gives a model folder another tokenizer, from a folder or a `tokenizer.json`, with that one's settings and chat
/// template.
void replace_tokenizer(const std::filesystem::path& from, const std::filesystem::path& folder);

}  // namespace tessera::detail
