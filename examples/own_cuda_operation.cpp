// A differentiable operation of your own with CUDA kernels, on up to two GPUs.

#include "own_cuda_operation.hpp"

#include <algorithm>
#include <cstdio>
#include <tessera/tensor.hpp>

using namespace tessera;

using Rows = P<"batch@data embed">;

struct SquaredRelu {
  using Inputs = Layouts<Rows>;
  using Output = Rows;

  Shape shape(const Shape& x) const { return x; }

  void forward_cuda(CudaStream stream, const Shard<const float>& x, const Shard<float>& y) const {
    start_squared_relu(stream, x.elements.data(), y.elements.data(), std::ssize(x.elements));
  }

  void backward_cuda(CudaStream stream, const Shard<const float>& x, const Shard<const float>& dy,
                     const Shard<float>& dx) const {
    start_squared_relu_gradient(stream, x.elements.data(), dy.elements.data(), dx.elements.data(),
                                std::ssize(x.elements));
  }
};

int main() try {
  launch({{"data", std::clamp(cuda_device_count(), 1, 2)}}, {.device = DeviceKind::cuda}, [](Rank& rank) {
    const auto x = track(random_normal<float, Rows>(rank, {6, 100}, /*seed=*/1));

    const auto own = backward(sum<"batch embed">(apply_operation(SquaredRelu{}, x)))[x];
    const auto by_formula = x + sqrt(x * x);

    const float error = item(sum<"batch embed">((own - by_formula) * (own - by_formula)));
    if (rank.is_first()) std::printf("the gradients %s\n", error < 1e-9F ? "agree" : "differ");
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
