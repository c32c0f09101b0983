#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "tessera/train/checkpoint.hpp"

namespace tessera::detail {

inline constexpr std::string_view metrics_line_start = R"({"step":)";

/// The bytes that a run's saves take.
struct SaveSizes {
  std::int64_t checkpoint = 0;
  std::int64_t exported = 0;
};

/// A run's hold on its output folder. Every rank makes each call, and all throw if one does.
class RunFolder {
 public:
  /// What is to become of a run or a model that the folder has.
  enum class Mode : std::uint8_t { keep, resume, replace };

  /// Locks the folder, and ends what a killed process left undone there.
  RunFolder(Rank& rank, std::filesystem::path out, Mode mode);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// This run's checkpoints.
  CheckpointFolder& checkpoints() { return aside_ ? *aside_ : root_; }
  /// The folder that has them.
  std::filesystem::path checkpoints_path() const;
  /// Whether the folder still has a model or a run that this one replaces when it finishes.
  bool replaces() const { return aside_.has_value(); }
  /// The value of `ModelFacts::replacement`.
  std::int64_t replacement() const { return replacement_; }
  /// A name for the run's copy of what it needs of its source's tensors. The file goes with this object.
  std::filesystem::path source_copy() const;

  /// The same on every rank. Where the file system does not say, it is the largest number.
  std::int64_t free_bytes() const;
  /// Throws `InputError` unless the export and so many checkpoints fit.
  void require_room(const SaveSizes& sizes, std::int64_t checkpoints) const;

  /// Copies the metrics of the run that this one replaces, before they are started anew. The copy goes with that run.
  void keep_replaced_log(const std::filesystem::path& log) const;
  /// Call it after the export of a finished run. It removes the run that this one replaces, and tokenized text.
  void finish();

 private:
  Rank& rank_;
  std::filesystem::path out_;
  CheckpointFolder root_;
  std::optional<CheckpointFolder> aside_;
  std::int64_t replacement_ = 0;
};

}  // namespace tessera::detail
