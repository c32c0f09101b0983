#pragma once
// Pipeline schedules as data, and the checker that proves one free of deadlock.

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tessera {

/// One thing that a stage does.
struct PipelineAction {
  /// Which way a microbatch is going.
  enum class Pass : std::uint8_t {
    forward,   ///< Its result is the chunk's output.
    backward,  ///< Its result is the gradient of the chunk's input.
  };
  /// What the stage does about that pass.
  enum class Kind : std::uint8_t {
    compute,  ///< Runs it.
    send,     ///< Sends its result.
    receive,  ///< Receives its result, from the stage that ran it.
  };

  Pass pass = Pass::forward;  ///< Forward or backward.
  int chunk = 0;              ///< Counted through the whole model. Chunk c lies on stage c modulo the number of stages.
  int microbatch = 0;         ///< From 0.
  Kind kind = Kind::compute;  ///< Whether to run, send or receive.

  friend bool operator==(const PipelineAction&, const PipelineAction&) = default;
};

/// Such as "F2.0" for a forward pass of chunk 2 on microbatch 0, and "send B2.0".
std::string to_string(const PipelineAction& action);

/// What each stage does in one step, in order.
struct PipelineSchedule {
  int chunks = 1;                                    ///< The parts that the model is cut into, over all stages.
  int microbatches = 1;                              ///< Each goes through every chunk, and back.
  std::vector<std::vector<PipelineAction>> actions;  ///< One list for each stage.

  /// One chunk on each stage. After a warm-up, each stage runs one forward and one backward pass in turn.
  static PipelineSchedule one_f_one_b(int stages, int microbatches);
  /// Several chunks on each stage, which divides the bubble by their number. Any number of microbatches works.
  static PipelineSchedule interleaved(int stages, int chunks_per_stage, int microbatches);
  /// Adds the sends and receives to each stage's order of passes. Throws `InputError` if those cannot all run.
  static PipelineSchedule from_passes(const std::vector<std::vector<PipelineAction>>& passes);
};

/// What a schedule costs, if a backward pass takes twice as long as a forward one and transfers take no time.
struct ScheduleReport {
  double bubble = 0;           ///< The share of the step in which a stage is idle.
  std::vector<int> peak_held;  ///< For each stage, the most forward passes whose activations it keeps at once.
};

/// Proves that a schedule runs each pass once, after what it needs, and that it ends even if every send blocks until
/// it is received. Otherwise it throws an `InputError` that names the first action at fault.
ScheduleReport check_schedule(const PipelineSchedule& schedule);

namespace detail {

/// When a schedule ends, if each pass takes `seconds` and its result reaches another stage `transfer_seconds` later.
double schedule_seconds(const PipelineSchedule& schedule, const std::function<double(const PipelineAction&)>& seconds,
                        double transfer_seconds);

}  // namespace detail
}  // namespace tessera
