#pragma once
// The planner: estimates a step's memory, communication and time by a dry run on one rank without values or peers.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"
#include "tessera/plan/hardware.hpp"

namespace tessera {

/// Runs two steps of a model for a plan. The first is not counted: it only records the order for weight prefetching.
using PlanSteps = std::function<void(const ParameterList& model, const std::function<void()>& step)>;

/// Builds and initialises a model and its optimizer on `rank`, and calls `run` once with the model and a function that
/// trains it for a step. Reading a value throws on that rank, so guard reads with `Device::holds_values`.
using Training = std::function<void(Rank& rank, const PlanSteps& run)>;

/// How a parameter is stored.
struct PlannedTensor {
  std::string path;  ///< Its name in the model.
  Layout layout;     ///< The working copy's layout. ZeRO-1 splits the master weights further.
  Shape shape;       ///< The extents over all ranks.
};

/// One rank's memory at its peak, in bytes.
struct PlannedMemory {
  std::int64_t weights = 0;         ///< Master weights, or stored codes.
  std::int64_t working_copies = 0;  ///< Narrowed or quantized weights, and those that ZeRO-1 gathers.
  std::int64_t gradients = 0;       ///< The parameters' accumulators.
  std::int64_t optimizer = 0;       ///< Optimizer state, and all else that lasts from step to step.
  std::int64_t activations = 0;     ///< The rest, with gathered weights and the buffers of collectives.
  std::int64_t reserved = 0;        ///< Not arrays, but what CUDA and NCCL take for themselves.

  /// The total of the five kinds of arrays.
  std::int64_t peak() const { return weights + working_copies + gradients + optimizer + activations; }
  /// Whether one of that hardware's devices has room for the peak and the reserve.
  bool fits(const Hardware& hardware) const { return peak() + reserved <= hardware.memory_bytes; }
};

/// The settings that trade memory for time. They are named as in `TrainSettings`.
struct MemoryChoices {
  bool remat = false;           ///< Activation checkpointing.
  bool zero1 = false;           ///< Master weights and optimizer state are split over `data`.
  std::int64_t accumulate = 1;  ///< Microbatches in a step.
  bool batch_split = false;     ///< Two halves of a microbatch take turns.
  int pipeline_chunks = 1;      ///< On each pipeline stage. More than 1 means the interleaved schedule.

  friend bool operator==(const MemoryChoices&, const MemoryChoices&) = default;
};

/// One kind of kernel in a step.
struct PlannedKernel {
  std::string name;        ///< The kernel's name in a trace.
  std::int64_t calls = 0;  ///< Launches on one rank.
  double flops = 0;        ///< FLOPs of matrix products, at two per multiply-add.
  double seconds = 0;      ///< Estimated time of all its calls.
};

/// The first rank of one pipeline stage.
struct PlannedStage {
  std::int64_t parameters = 0;  ///< The stage's weights, over all its ranks.
  PlannedMemory memory{};       ///< At its peak.
  double busy_seconds = 0;      ///< The step without the time in which it waits for other stages.
};

/// One step of the first rank, which has the largest shards, with the busiest rank's attention and balanced experts.
/// Of a pipeline, it has the fullest stage's memory, and the busiest stage's collectives and kernels.
struct Plan {
  Mesh mesh;                                  ///< The mesh that was planned.
  std::int64_t parameters = 0;                ///< Weights over all ranks, without state such as routers' biases.
  std::vector<PlannedTensor> tensors;         ///< The parameters, in the order that the model visits them.
  PlannedMemory memory;                       ///< At the step's peak.
  std::vector<Traffic> collectives;           ///< In order of first use.
  std::vector<PlannedKernel> kernels;         ///< The costliest first.
  double seconds = 0;                         ///< Estimated step time. Transfers overlap kernels until waited for.
  bool extrapolated = false;                  ///< Made from fewer layers or stages, so its memory may be far too low.
  std::optional<MemoryChoices> choices{};     ///< Set by a `TrainingPlanner`.
  std::vector<PlannedStage> stages{};         ///< Empty without a pipeline.
  std::vector<std::int64_t> pipeline_cuts{};  ///< The layers in each of its chunks, set by a `TrainingPlanner`.

  /// Whether the peak fits a device. Empty if an `extrapolated` plan seems to fit, since only a full plan can tell.
  std::optional<bool> fits(const Hardware& hardware) const;
  /// The FLOPs of all kernels.
  double flops() const;
  /// The time of all kernels. The rest of `seconds` is spent waiting for transfers and other stages.
  double compute_seconds() const;
  /// The time in which even the busiest pipeline stage waits for the others.
  double bubble_seconds() const;
};

/// It calls `training` once for each pipeline stage. Throws what that throws, such as a `LayoutError` for a model that
/// does not fit the mesh.
Plan plan_training(const Mesh& mesh, const Training& training, const Hardware& hardware = {});

/// Every way to spread `devices` over the standard axes. The axes that are larger than 1 in `fixed` keep that size.
std::vector<Mesh> meshes_of(int devices, const Mesh& fixed = {});

/// Two shallow versions of a deep model's training, with fewer of its repeating layers, to extrapolate a plan from.
struct ShortVersions {
  Training shorter;          ///< Has every kind of layer, and four layers at least.
  Training longer;           ///< Has one repeat more.
  std::int64_t repeats = 1;  ///< How many more repeats than `shorter` the deep model has.
};

/// How `rank_meshes` searches.
struct SearchOptions {
  int threads = 1;  ///< How many meshes are planned at once, each on a thread that calls the training.
  /// If given, each mesh's plan is extrapolated from these. The best meshes are then planned in full, until the top
  /// `confirmed` all have full plans.
  std::optional<ShortVersions> short_versions{};
  std::int64_t confirmed = 3;                      ///< How many of the best meshes get a full plan.
  std::function<void(std::int64_t)> on_planned{};  ///< Progress callback: the meshes done. Calls never overlap.
};

/// Plans each mesh, and leaves out those that `training` refuses with a `LayoutError`. Plans that fit the hardware's
/// memory come first, fastest first, and then the others, smallest first. The plans have no `tensors`.
std::vector<Plan> rank_meshes(const std::vector<Mesh>& meshes, const Training& training, const Hardware& hardware = {},
                              const SearchOptions& options = {});

}  // namespace tessera
