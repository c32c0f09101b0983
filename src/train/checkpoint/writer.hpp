#pragma once

#include "tessera/train/checkpoint.hpp"

namespace tessera::detail {

/// About how much room these parameters take in a checkpoint.
std::int64_t stored_bytes(const ParameterList& parameters);

/// Fills an empty folder with every rank's shard, the added files and the manifest, all flushed to the disk. Every rank
/// must call it, and all throw if one does.
void write_checkpoint(Rank& rank, const std::filesystem::path& folder, std::int64_t step,
                      const CheckpointContents& contents, const CheckpointOptions& options);

}  // namespace tessera::detail
