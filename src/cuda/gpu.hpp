#pragma once
// One GPU as the CUDA runtime offers it: streams, stream-ordered memory, and waits that can give up.

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "tessera/runtime/transport.hpp"

namespace tessera::detail::cuda {

/// Throws unless `status`, which `call` returned, is success.
void check(cudaError_t status, std::string_view call);

/// How many GPUs there are. Throws an `InputError` that says why if there is none.
int require_gpus();

/// Owns one of a vendor's handles, which `Destroy` ends.
template <auto Destroy>
struct DestroyWith {
  void operator()(auto* handle) const { Destroy(handle); }
};
template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

/// Makes a GPU the calling thread's for a scope, and leaves the host program's own choice as it was.
class Selected {
 public:
  explicit Selected(int ordinal);
  Selected(const Selected&) = delete;
  Selected& operator=(const Selected&) = delete;
  ~Selected();

 private:
  std::optional<int> before_;
};

/// A point in a stream. Until it is recorded it counts as reached.
class Event {
 public:
  Event();

  void record(cudaStream_t stream);
  /// Keeps later work on `stream` from starting before this point.
  void hold_back(cudaStream_t stream) const;
  bool reached() const;

 private:
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

/// Host memory that the GPU reaches directly.
using Pinned = Owned<std::byte*, cudaFreeHost>;
Pinned pin(std::size_t bytes);

class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  /// Computes on `lent` if there is such a stream. The GPU must be selected.
  Gpu(int ordinal, std::optional<cudaStream_t> lent);

  int ordinal() const { return ordinal_; }
  /// Such as 90 for Hopper.
  int capability() const { return capability_; }
  int multiprocessors() const { return multiprocessors_; }
  /// The most shared memory that a block can ask for.
  std::size_t shared_bytes() const;
  /// Tells it from the machine's other GPUs, whichever of them a process sees.
  std::string bus_id() const;

  cudaStream_t compute() const { return compute_; }
  cudaStream_t communication(Lane lane) const { return lanes_[static_cast<std::size_t>(lane)].get(); }
  /// For the few bytes by which ranks set up their communicators.
  cudaStream_t control() const { return control_.get(); }

  /// Memory that is made and freed in the order of the compute stream. It keeps this object alive.
  std::shared_ptr<std::byte> allocate(std::int64_t bytes);

  /// Polls until `event` is reached. The runtime's own waits cannot be left when a peer has died.
  void await(const Event& event) const;
  /// Called while waiting. It throws if the wait is in vain.
  std::function<void()> watchdog;

 private:
  using Stream = Owned<cudaStream_t, cudaStreamDestroy>;

  int ordinal_, capability_, multiprocessors_;
  Stream own_compute_, control_;
  std::array<Stream, lane_count> lanes_;
  cudaStream_t compute_ = nullptr;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
};

}  // namespace tessera::detail::cuda
