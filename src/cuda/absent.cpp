// Stands in for this folder in a build without CUDA.

#include "cuda/launch.hpp"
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
