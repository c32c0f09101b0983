#pragma once

#include <chrono>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "train/run/run_folder.hpp"

namespace tessera::detail {

struct SaveRules {
  std::int64_t every_steps = 0;  ///< 0 is never.
  double every_minutes = 0;      ///< Likewise.
  std::int64_t keep = 0;         ///< Of all checkpoints. With 0, only those that the clock asked for are pruned.
};

/// When a run saves before its end, and what it keeps. Such a save never takes the room of the last one.
class SavePolicy {
 public:
  /// `timed_steps` are those of the run's checkpoints that only the clock asked for.
  SavePolicy(RunFolder& folder, const SaveRules& rules, const SaveSizes& sizes, std::int64_t step,
             std::vector<std::int64_t> timed_steps);

  /// Throws `InputError` unless the disk has room for a run up to `last_step`.
  void require_room(std::int64_t last_step) const;

  /// Ranks may disagree about it.
  bool clock_is_due() const;
  bool count_is_due(std::int64_t step) const;

  /// Starts both intervals anew, and says whether the disk has room to save now. Every rank must call it. A save that
  /// a hook `asked_for` is kept as a counted one is.
  bool begin_save(std::int64_t step, bool asked_for);
  /// Makes that save due again, since its weights turned out to be unsound.
  void take_back() { std::tie(last_step_, last_time_) = before_save_; }
  /// With the step that is being saved.
  const std::vector<std::int64_t>& timed_steps() const { return timed_steps_; }
  /// Call it on every rank after a save whose weights are sound.
  void prune();

 private:
  using Clock = std::chrono::steady_clock;

  RunFolder& folder_;
  SaveRules rules_;
  SaveSizes sizes_;
  std::int64_t last_step_;
  Clock::time_point last_time_ = Clock::now();
  std::pair<std::int64_t, Clock::time_point> before_save_;
  std::vector<std::int64_t> timed_steps_;
  bool short_of_room_ = false;
};

}  // namespace tessera::detail
