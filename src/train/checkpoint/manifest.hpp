#pragma once
// The stored format: the manifest, and the names of files and pieces. Released formats must stay readable.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/runtime/scale_block.hpp"
#include "tessera/train/checkpoint.hpp"
#include "train/checkpoint/piece_grid.hpp"

namespace tessera::detail {

inline constexpr std::string_view manifest_name = "manifest.jsonl";
inline constexpr std::string_view step_prefix = "step-";
/// The name prefix of a checkpoint that is being written or removed.
inline constexpr std::string_view partial_prefix = "partial-";

/// The N of a folder that is named `step-N`.
std::optional<std::int64_t> step_named(std::string_view name);
/// The file that a rank writes.
std::string shard_name(std::int64_t shard);
/// A parameter's name in the manifest.
std::string tensor_name(std::string_view group, std::string_view path);
/// The name of the scales of a tensor of codes. No group has an empty name, so no parameter has this one.
std::string scales_name(std::string_view tensor);
/// A piece's name in its shard.
std::string piece_name(std::string_view tensor, std::int64_t piece);

/// XXH3, with 64 bits and no seed.
std::uint64_t checksum(std::span<const std::byte> bytes);
std::uint64_t checksum_of_file(const std::filesystem::path& file);

/// How codes are cut into blocks; see `tiling_in_order`.
struct StoredTiling {
  std::size_t first_row_dim = 0, first_column_dim = 0;
  ScaleBlock block;
};

struct StoredTensor {
  DType dtype = DType::float32;
  PieceGrid grid;
  std::vector<std::int64_t> shards;      ///< The shard file that holds each piece.
  std::vector<std::uint64_t> checksums;  ///< The checksum of each piece.
  std::optional<StoredTiling> tiling{};  ///< Set for a tensor of e4m3 codes.
};

struct Manifest {
  std::int64_t step = 0;
  CheckpointValues values;
  std::map<std::string, std::uint64_t> file_checksums;
  std::map<std::string, StoredTensor> tensors;

  /// Throws `DamagedCheckpoint`, or `InputError` for a newer format. Messages start with `origin`.
  static Manifest parse(std::string_view text, const std::string& origin);
  std::string text() const;
};

}  // namespace tessera::detail
