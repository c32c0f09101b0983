#pragma once

#include <atomic>
#include <future>
#include <map>
#include <string>
#include <vector>

#include "train/checkpoint/manifest.hpp"

namespace tessera::detail {

/// About how much room these parameters take in a checkpoint. Every rank must call it.
std::int64_t stored_bytes(const ParameterList& parameters);

/// Fills empty folders, one at a time, with every rank's shard, the added files and the manifest, all flushed to the
/// disk. Every rank must call `start` and `finish`, and all throw if one does.
class CheckpointWriter {
 public:
  CheckpointWriter(Rank& rank, const CheckpointOptions& options) : rank_(rank), options_(options) {}

  /// Unless it is `in_background`, or else if the host lacks the memory for a copy, it writes this rank's shard now.
  void start(const std::filesystem::path& folder, std::int64_t step, const CheckpointContents& contents,
             bool in_background);
  bool is_busy() const;
  void finish();
  /// The same without communicating. It returns true on the rank that has made the folder whole, if all have called it.
  bool finish_alone();
  /// Ends this rank's writing as soon as it can, without communicating.
  void stop() noexcept;

 private:
  struct Written {
    std::vector<std::uint64_t> piece_checksums;  ///< In the manifest's order.
    std::map<std::string, std::uint64_t> file_checksums;
  };

  Rank& rank_;
  CheckpointOptions options_;
  std::filesystem::path folder_;
  Manifest manifest_;
  std::string planned_for_;  // The tensors that `manifest_` has pieces for. Cutting them takes long on a large mesh.
  std::atomic<bool> stopping_ = false;
  std::future<Written> written_;
};

}  // namespace tessera::detail
