#pragma once
// Distributed checkpoints: saving a run so that it can resume on any mesh. docs/checkpoints.md describes the files.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tessera/nn/module.hpp"

namespace tessera {
namespace detail {
class CheckpointWriter;
class Descriptor;
struct Manifest;
}  // namespace detail

/// The latest format that this release reads. It writes the earliest that can hold the checkpoint.
inline constexpr int checkpoint_format = 2;

/// A checkpoint's files are missing, cut short or changed.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Named integers, numbers and UTF-8 texts that are stored with a checkpoint and come back exactly.
class CheckpointValues {
 public:
  /// One value, which keeps its type.
  using Value = std::variant<std::int64_t, double, std::string>;

  /// Adds or replaces a value.
  CheckpointValues& set(const std::string& name, Value value);
  /// Whether there is a value with this name.
  bool contains(std::string_view name) const { return values_.contains(name); }
  /// `T` is `std::int64_t`, `double` or `std::string`. Throws `InputError` if the value is absent or of another type.
  template <class T>
  const T& get(std::string_view name) const;
  /// Every value, by name.
  const std::map<std::string, Value, std::less<>>& all() const { return values_; }

 private:
  std::map<std::string, Value, std::less<>> values_;
};

/// Parameters that are stored and loaded together, such as a model's or an optimizer's.
struct ParameterGroup {
  std::string name;          ///< Not empty, and without a slash.
  ParameterList parameters;  ///< Each must have values.
};

/// What a checkpoint is to hold.
struct CheckpointContents {
  /// Such as `{{"model", model}, {"optimizer", optimizer}}`.
  std::vector<ParameterGroup> groups;
  /// Metadata to store. Only the first rank's values are saved.
  CheckpointValues values{};
  /// Called on the first rank to put further files, such as `config.json`, in the folder. They get checksums too.
  std::function<void(const std::filesystem::path& folder)> add_files{};
  /// Files to copy into the folder, by their names there. They must not change until the save has finished.
  std::map<std::string, std::filesystem::path> copied_files{};
};

/// One saved step. It is cheap to copy.
class Checkpoint {
 public:
  /// Whether the folder is meant as a checkpoint, whole or not.
  static bool is_at(const std::filesystem::path& folder);

  /// Reads the manifest and verifies the added files, without communicating. Throws `DamagedCheckpoint`, or
  /// `InputError` for a newer format.
  explicit Checkpoint(const std::filesystem::path& folder);

  /// The checkpoint's folder.
  const std::filesystem::path& path() const { return path_; }
  /// The step that it was saved under.
  std::int64_t step() const;
  /// The values that were saved with it.
  const CheckpointValues& values() const;
  /// Whether the group has a parameter with this path.
  bool contains(std::string_view group, std::string_view parameter) const;

  /// Fills `parameters`, on any mesh and in any layout, and returns the group's paths that none of them has. Every rank
  /// must call it; each reads and verifies the pieces that overlap its part, and all throw if one does.
  ///
  /// A parameter that is missing or has another shape is an `InputError`, raised before any changes. After a
  /// `DamagedCheckpoint` their values are unspecified.
  std::vector<std::string> load(std::string_view group, const ParameterList& parameters) const;

 private:
  std::filesystem::path path_;
  std::shared_ptr<const detail::Manifest> manifest_;
};

/// How checkpoints are written.
struct CheckpointOptions {
  /// A rank's part of a parameter is cut into pieces of at most this size. Saving and loading buffer one at a time.
  std::int64_t max_piece_bytes = std::int64_t{16} << 20;
};

/// The checkpoints of one run: `step-N` in a folder that all ranks see.
///
/// Every rank must call the constructor and each non-const method, with the same arguments. All throw if one does.
class CheckpointFolder {
 public:
  /// The steps that a folder holds, oldest first, without locking it. None if it does not exist.
  static std::vector<std::int64_t> steps_in(const std::filesystem::path& folder);
  /// Where a folder has, or would have, this step.
  static std::filesystem::path path_of(const std::filesystem::path& folder, std::int64_t step);

  /// Creates the folder if need be, locks it for as long as this lives, and removes what killed saves left. Throws
  /// `InputError` if another run has the lock, or if a rank does not see the same folder or cannot write there.
  CheckpointFolder(Rank& rank, std::filesystem::path folder, const CheckpointOptions& options = {});
  /// Takes over the other's lock on the folder.
  CheckpointFolder(CheckpointFolder&&) noexcept;
  /// Releases the lock. A save that has not been finished is given up.
  ~CheckpointFolder();

  /// The steps that it holds, oldest first.
  const std::vector<std::int64_t>& steps() const { return steps_; }

  /// Writes a checkpoint, which appears whole or not at all, and returns its path. `step` must be above all `steps()`.
  std::filesystem::path save(std::int64_t step, const CheckpointContents& contents);

  /// Starts the same on a thread, of the values that the parameters have now. They may change at once. That takes host
  /// memory for a copy of each rank's part, and a rank that lacks the room writes before it returns.
  void start_save(std::int64_t step, const CheckpointContents& contents);
  /// The step of a save that has been started and not finished. Another save finishes it first.
  std::optional<std::int64_t> saving() const { return saving_; }
  /// Whether all ranks have written their parts of it, by one small all-reduce.
  bool is_written();
  /// Waits for that, gives the checkpoint its name, and returns its path. Until then a killed run does not have it.
  std::filesystem::path finish_save();
  /// Finishes it without communicating, for when a failure has left the ranks out of step. Each waits for its own
  /// part, and the last gives the checkpoint its name. `steps()` does not get it.
  void salvage_save() noexcept;
  /// Gives it up instead.
  void cancel_save();

  /// Removes all but the newest `count` checkpoints.
  void keep_newest(std::int64_t count);
  /// Removes one of `steps()`. Here and in `keep_newest`, files that others put into it move to `kept-from-step-N`.
  void remove(std::int64_t step);

  /// Calls `restore` with the newest checkpoint, or returns false if there are none.
  ///
  /// If the newest is damaged, `on_damage` is called and the one before is tried. Once one is intact, the damaged ones
  /// are renamed to `damaged-step-N`. If none is, nothing is renamed and this throws `DamagedCheckpoint`.
  bool resume(const std::function<void(const Checkpoint&)>& restore,
              const std::function<void(const DamagedCheckpoint&)>& on_damage);

 private:
  void change_on_first_rank(const std::function<void()>& change);
  void require_shared();
  void begin_save(std::int64_t step, const CheckpointContents& contents, bool in_background);
  std::filesystem::path partial_path() const;
  void drop_save() noexcept;

  Rank* rank_;
  std::filesystem::path folder_;
  CheckpointOptions options_;
  std::unique_ptr<detail::Descriptor> lock_;
  std::vector<std::int64_t> steps_;
  std::unique_ptr<detail::CheckpointWriter> writer_;
  std::optional<std::int64_t> saving_;
};

/// Whether any rank passes true, by one small all-reduce. Call it once per step with a flag that a signal handler sets,
/// and all ranks stop after the same step.
bool on_any_rank(Rank& rank, bool flag);

}  // namespace tessera
