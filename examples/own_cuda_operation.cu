#include <cuda_runtime.h>

#include <tessera/runtime/error.hpp>

#include "own_cuda_operation.hpp"

namespace {

constexpr int threads = 256;

__global__ void squared_relu(const float* x, float* y, std::int64_t count) {
  const std::int64_t i = std::int64_t{blockIdx.x} * threads + threadIdx.x;
  if (i < count) y[i] = fmaxf(x[i], 0) * x[i];
}

__global__ void squared_relu_gradient(const float* x, const float* dy, float* dx, std::int64_t count) {
  const std::int64_t i = std::int64_t{blockIdx.x} * threads + threadIdx.x;
  if (i < count) dx[i] = 2 * fmaxf(x[i], 0) * dy[i];
}

template <class Kernel, class... Arrays>
void start(Kernel kernel, cudaStream_t stream, std::int64_t count, Arrays... arrays) {
  if (count == 0) return;  // A shard may be empty, and a grid may not.
  const cudaLaunchConfig_t config{dim3((count + threads - 1) / threads), dim3(threads), 0, stream};
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arrays..., count);
  if (status != cudaSuccess) throw tessera::Error(cudaGetErrorString(status));
}

}  // namespace

void start_squared_relu(cudaStream_t stream, const float* x, float* y, std::int64_t count) {
  start(squared_relu, stream, count, x, y);
}

void start_squared_relu_gradient(cudaStream_t stream, const float* x, const float* dy, float* dx, std::int64_t count) {
  start(squared_relu_gradient, stream, count, x, dy, dx);
}
