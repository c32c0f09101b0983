#pragma once
// What an adapter's folder or checkpoint says beyond PEFT's files. docs/adapters.md describes the file. Released
// versions must stay readable.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "parameter/adapter.hpp"

namespace tessera::detail {

struct AdapterRecord {
  std::string base;                    ///< As `--model` would name it from any folder.
  std::string fingerprint;             ///< Of the base's weights.
  std::uint64_t seed = 0;              ///< Of those, if they are random.
  std::vector<std::string> overrides;  ///< What `--set` changed in the base's config.
  std::vector<AdapterSpec> modules{};  ///< In a checkpoint, which has no PEFT files to tell.

  /// None if the folder has no such file. A later version is an `InputError`.
  static std::optional<AdapterRecord> read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;
};

}  // namespace tessera::detail
