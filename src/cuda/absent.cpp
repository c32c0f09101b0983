// Stands in for this folder in a build without CUDA.

#include "cuda/launch.hpp"
#include "cuda/memory.hpp"
#include "tessera/cuda.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

[[noreturn]] void refuse_cuda() {
  throw InputError("cuda: tessera was built without CUDA. Use the CPU, or build it with scripts/build-cuda.");
}

}  // namespace

int cuda_device_count() { return 0; }

std::unique_ptr<Device> make_cuda_device(int /*ordinal*/) { refuse_cuda(); }

std::unique_ptr<Device> make_cuda_device(int /*ordinal*/, CudaStream /*stream*/) { refuse_cuda(); }

std::optional<int> detail::cuda::ordinal_of(Device& /*device*/) { return std::nullopt; }

std::optional<int> detail::cuda::gpu_holding(const void* /*address*/, int /*asking*/) { return std::nullopt; }

std::unique_ptr<detail::Membership> detail::cuda::join_through(
    const std::function<std::unique_ptr<Membership>(const LaunchOptions&)>& /*host*/,
    const LaunchOptions& /*options*/) {
  refuse_cuda();
}

OwnedRank join_mesh(ncclComm* /*communicator*/, CudaStream /*stream*/, const Mesh& /*mesh*/,
                    const LaunchOptions& /*options*/) {
  refuse_cuda();
}

void detail::cuda::launch_through(const std::function<void(const LaunchOptions&, const Program&)>& /*hosts*/,
                                  const LaunchOptions& /*options*/, const Program& /*program*/) {
  refuse_cuda();
}

void detail::cuda::launch_on_gpus(const Mesh& /*mesh*/, const LaunchOptions& /*options*/,
                                  const std::function<void(Rank&)>& /*program*/) {
  refuse_cuda();
}

void launch(ncclComm* /*communicator*/, CudaStream /*stream*/, const Mesh& /*mesh*/, const LaunchOptions& /*options*/,
            const std::function<void(Rank&)>& /*program*/) {
  refuse_cuda();
}

}  // namespace tessera
