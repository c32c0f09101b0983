#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tessera/formats/safetensors.hpp"

namespace tessera::detail {

/// Whether the name is like `model-00001-of-00002.safetensors`.
bool is_shard_name(std::string name);
/// Whether the name is that of an adapter's weights, its settings, or the record of its base.
bool is_adapter_file(const std::string& name);
/// Whether the name is that of a shard, the shards' index, the single file that stands for both, or an adapter's file.
bool is_weight_file(const std::string& name);

/// Streams tensors into one file, or shards and their index, in a folder that has no weights yet.
class WeightFiles {
 public:
  /// The files are dealt out among so many `writers`, of which this is one. The first also writes the index.
  WeightFiles(const std::filesystem::path& folder, const std::vector<SafetensorsWriter::Entry>& entries,
              std::int64_t max_file_bytes, int writer = 0, int writers = 1);

  /// Whether an entry is in one of this writer's files.
  bool has(std::size_t entry) const { return is_own_[entry]; }
  /// Adds the next bytes, in the order of those entries.
  void append(std::span<const std::byte> bytes);
  /// Checks that all bytes have come, and gives the files their names.
  void finish();

 private:
  struct File {
    SafetensorsWriter writer;
    std::int64_t missing_bytes;
  };

  std::vector<bool> is_own_;
  std::vector<File> files_;
  std::size_t current_ = 0;
};

}  // namespace tessera::detail
