#pragma once
// A rank: one worker of a distributed run, with its device, its communicator and its autograd state.

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/runtime/communicator.hpp"
#include "tessera/runtime/device.hpp"
#include "tessera/runtime/mesh.hpp"

namespace tessera {
namespace detail {

class ParameterState;
class PendingGradients;
class PipelineObserver;
class Prefetcher;
struct QuantizationState;

/// A rank's autograd state, which numbers the recorded operations. The graph's nodes live as long as their tensors.
struct Tape {
  std::uint64_t length = 0;
  bool recording = true;
  bool will_replay = false;  ///< In the first run of a function that `remat` will run again.
  bool replaying = false;    ///< In the second.
  std::uint64_t backward_passes = 0;
  std::uint64_t parameter_changes = 0;
  bool stages_differ = false;     ///< They hold or run different things, so their gradients are terms of a sum.
  bool making_objective = false;  ///< Models that are built meanwhile belong to a pipeline's last stage.
  bool adapters_off = false;      ///< Within `WithoutAdapters`.
  /// In a step whose batch has a dropout seed: that, and `backward_passes` at the step's start.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> dropout;
  int pipeline_routine = -1;  ///< While a chunk of a pipeline runs, a number for that chunk and that direction.
  PipelineObserver* pipeline_observer = nullptr;
  std::vector<std::weak_ptr<ParameterState>> outdated;  ///< Parameters whose working copies are to be made again.
  std::shared_ptr<PendingGradients> gradient_sums;      ///< Made when a gradient is first to be summed over ranks.
  std::shared_ptr<Prefetcher> prefetcher;               ///< Made when a parameter is first gathered.
  std::shared_ptr<QuantizationState> quantization;      ///< Made when something is first quantized.
};

}  // namespace detail

/// One place on a mesh, with its device, communicator and tape. It must outlive the use of its tensors, and one thread
/// uses it at a time.
class Rank {
 public:
  /// The only rank of a one-rank mesh, on the CPU. `launch` makes the ranks of larger meshes.
  Rank();
  /// Internal: assembles a rank from its parts, as `launch` does.
  Rank(Mesh mesh, int index, std::unique_ptr<Device> device, std::unique_ptr<detail::Transport> transport);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;

  /// One rank of `mesh` with the shape-only device and no peers: running a program on it only counts bytes,
  /// operations and traffic.
  static Rank dry_run(const Mesh& mesh, int index = 0);

  /// The mesh that this rank belongs to.
  const Mesh& mesh() const { return mesh_; }
  /// This rank's number, from 0, with the mesh's last axis varying fastest.
  int index() const { return index_; }
  /// Whether this is rank 0, which by convention reports and writes.
  bool is_first() const { return index_ == 0; }
  /// Where this rank is along `axis`.
  int coordinate(const Name& axis) const { return mesh_.coordinate(index_, axis); }

  /// This rank's pipeline stage, from 0.
  int stage() const { return mesh_.stages() > 1 ? coordinate(Mesh::stage_axis) : 0; }

  /// What holds this rank's arrays and computes on them.
  Device& device() { return *device_; }
  /// For collectives on local arrays, and for the traffic so far.
  Communicator& communicator() { return communicator_; }
  /// Internal: this rank's autograd state.
  detail::Tape& tape() { return tape_; }

  /// Returns once every rank has called it.
  void barrier();

 private:
  Mesh mesh_;
  int index_;
  std::unique_ptr<Device> device_;
  Communicator communicator_;
  detail::Tape tape_;
};

}  // namespace tessera
