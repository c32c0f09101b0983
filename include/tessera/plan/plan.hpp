#pragma once
// What a training step would take, found by running its code on one rank that has no values and no peers.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tessera/nn/module.hpp"
#include "tessera/plan/hardware.hpp"

namespace tessera {

/// Runs two steps of a model for a plan. The first is not counted, since it learns the order of the weights' gathers.
using PlanSteps = std::function<void(const ParameterList& model, const std::function<void()>& step)>;

/// Builds and initialises a model and its optimizer on `rank`, and calls `run` once with the model and a function that
/// trains it for a step. Reading a value throws there, so guard reads with `Device::holds_values`.
using Training = std::function<void(Rank& rank, const PlanSteps& run)>;

/// How a parameter is stored.
struct PlannedTensor {
  std::string path;  ///< Its name in the model.
  Layout layout;     ///< Of its working copy. ZeRO-1 splits the master weights further.
  Shape shape;       ///< Over all ranks.
};

/// The bytes in one rank's arrays when they are most.
struct PlannedMemory {
  std::int64_t weights = 0;         ///< Master weights, or stored codes.
  std::int64_t working_copies = 0;  ///< Narrowed or quantized weights, and those that ZeRO-1 gathers.
  std::int64_t gradients = 0;       ///< The parameters' accumulators.
  std::int64_t optimizer = 0;       ///< All else that lasts from step to step.
  std::int64_t activations = 0;     ///< The rest, with gathered weights and the buffers of collectives.

  /// The sum of these.
  std::int64_t peak() const { return weights + working_copies + gradients + optimizer + activations; }
  /// Whether one of that hardware's devices has room for the peak.
  bool fits(const Hardware& hardware) const { return peak() <= hardware.memory_bytes; }
};

/// One kind of kernel in a step.
struct PlannedKernel {
  std::string name;        ///< As in a trace.
  std::int64_t calls = 0;  ///< On one rank.
  double flops = 0;        ///< In products, at two per multiply-add.
  double seconds = 0;      ///< Estimated.
};

/// One step of the first rank, which has the largest shards, with the busiest rank's attention and balanced experts.
struct Plan {
  Mesh mesh;                           ///< What it is for.
  std::int64_t parameters = 0;         ///< Weights over all ranks, without state such as routers' biases.
  std::vector<PlannedTensor> tensors;  ///< In the order visited.
  PlannedMemory memory;                ///< Without what a device's libraries take for themselves.
  std::vector<Traffic> collectives;    ///< In order of first use.
  std::vector<PlannedKernel> kernels;  ///< The costliest first.
  double seconds = 0;                  ///< Estimated, with transfers running beside kernels until they are waited for.
  bool extrapolated = false;           ///< From `ShortVersions`. Its memory may be well too low.

  /// Nothing if it is `extrapolated` and seems to fit, since only a full plan can tell.
  std::optional<bool> fits(const Hardware& hardware) const;
  /// Of all kernels.
  double flops() const;
  /// The time of all kernels. The rest of `seconds` is spent waiting for transfers.
  double compute_seconds() const;
};

/// Throws what `training` throws, such as a `LayoutError` for a model that does not fit the mesh.
Plan plan_training(const Mesh& mesh, const Training& training, const Hardware& hardware = {});

/// Every way to spread `devices` over the standard axes. The axes that are larger than 1 in `fixed` keep that size.
std::vector<Mesh> meshes_of(int devices, const Mesh& fixed = {});

/// Two trainings that differ from a deep one only in having fewer of its repeating layers.
struct ShortVersions {
  Training shorter;          ///< Has every kind of layer at least once.
  Training longer;           ///< Has one repeat more.
  std::int64_t repeats = 1;  ///< How many more than `shorter` the deep one has.
};

/// How `rank_meshes` goes about it.
struct SearchOptions {
  int threads = 1;  ///< Trainings are called on so many at once.
  /// If given, each mesh's plan is extrapolated from these. The best are then planned in full, until the first
  /// `confirmed` all are.
  std::optional<ShortVersions> short_versions{};
  std::int64_t confirmed = 3;                      ///< See `short_versions`.
  std::function<void(std::int64_t)> on_planned{};  ///< Is told, one call at a time, how many meshes are done.
};

/// Plans each mesh, and leaves out those that `training` refuses with a `LayoutError`. Those that fit the hardware's
/// memory come first, fastest first, and then the others, smallest first. The plans have no `tensors`.
std::vector<Plan> rank_meshes(const std::vector<Mesh>& meshes, const Training& training, const Hardware& hardware = {},
                              const SearchOptions& options = {});

}  // namespace tessera
