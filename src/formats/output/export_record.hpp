#pragma once
// What an export says about itself. docs/files.md describes the file. Released versions must stay readable.

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tessera::detail {

/// What tessera knows of a model beyond the files that other programs read.
struct ModelFacts {
  std::optional<std::int64_t> row_length{};  ///< The row length of the run that trained the model.
  bool reads_bytes = false;                  ///< The model's ids are a text's bytes.
  bool untrained = false;                    ///< The model's weights are random.
  /// By a weight's path: the ranges of its product's three operands under delayed scaling.
  std::map<std::string, std::vector<float>> delayed_ranges{};
  /// The export is at least as new as the folder's checkpoints up to this step.
  std::optional<std::int64_t> step{};
  /// How many runs have set out to replace the folder's, up to the latest that finished.
  std::int64_t replacement = 0;
};

struct ExportRecord {
  ModelFacts facts{};
  std::map<std::string, std::string> files{};  ///< The `digest_of` each file that tessera wrote, by name.

  /// Reads a folder's record. None if it is absent or another program's file. A later version is an `InputError`.
  static std::optional<ExportRecord> read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;

  /// Whether this file of the folder is still what tessera wrote under its name.
  bool wrote(const std::filesystem::path& folder, const std::string& name) const;
};

/// A file's size and a hash of it. Of a large file it reads only samples.
std::string digest_of(const std::filesystem::path& file);

}  // namespace tessera::detail
