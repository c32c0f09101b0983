#pragma once
// Completing a checkpoint through its folder, when the ranks can no longer communicate.

#include "tessera/runtime/mesh.hpp"
#include "train/checkpoint/manifest.hpp"

namespace tessera::detail {

/// Gives each piece the next checksum of the rank that wrote it.
void enter_checksums(const std::vector<std::vector<std::uint64_t>>& by_rank, Manifest& manifest);

/// Writes the manifest that makes `folder` whole.
void write_manifest(const std::filesystem::path& folder, const Manifest& manifest);

/// Records in `folder` that `rank` has written its shard. `plan` has its stage's tensors, and on the first rank the
/// added files.
void leave_receipt(const std::filesystem::path& folder, const Mesh& mesh, int rank, Manifest plan,
                   const std::vector<std::uint64_t>& checksums);

/// If every rank has left a receipt, replaces those with the manifest. It returns true on one rank at most.
bool redeem_receipts(const std::filesystem::path& folder, const Mesh& mesh);

}  // namespace tessera::detail
