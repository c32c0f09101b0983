#pragma once
// Between the example's two halves. nvcc cannot compile tessera's typed tensors, so kernels get plain pointers.

#include <cstdint>
#include <tessera/runtime/device.hpp>

/// `y = max(x, 0)^2`
void start_squared_relu(tessera::CudaStream stream, const float* x, float* y, std::int64_t count);
void start_squared_relu_gradient(tessera::CudaStream stream, const float* x, const float* dy, float* dx,
                                 std::int64_t count);
