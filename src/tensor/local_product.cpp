#include "tensor/local_product.hpp"

#include <algorithm>

#include "tensor/local.hpp"

namespace tessera::detail {
namespace {

using ProductKind = LocalProduct::Kind;

template <class Kernel>
Kernel kernel_for(const LocalProduct& product, const Array& out, bool accumulate) {
  const kernels::Matrix &a = product.a.matrix, &b = product.b.matrix;
  if constexpr (std::is_same_v<Kernel, kernels::Gemm>) {
    const View stack = out.view({a.values.shape[0], a.values.shape[1], b.values.shape[2]});
    return product.kind == ProductKind::batched ? Kernel{a, b, stack, accumulate}
                                                : Kernel{a.at(0), b.at(0), stack.at(0), accumulate};
  } else {
    Kernel kernel{a.at(0), product.kind == ProductKind::grouped ? b : b.at(0), product.sizes.view(), out.view(),
                  product.sizes.host_copy()};
    kernel.host_cache = product.sizes.host_cache();
    if constexpr (requires { kernel.accumulate; }) kernel.accumulate = accumulate;
    return kernel;
  }
}

/// With one output for several products, it gets their sum.
template <class Kernel>
void launch_as(std::span<const LocalProduct> products, std::span<const Array> outputs, bool accumulate) {
  Device& device = products[0].natural.device();
  if (products.size() == 1) return device.run(kernel_for<Kernel>(products[0], outputs[0], accumulate));
  const bool summed = outputs.size() == 1;
  std::vector<Kernel> parts;
  parts.reserve(products.size());
  for (std::size_t i = 0; i < products.size(); ++i)
    parts.push_back(kernel_for<Kernel>(products[i], outputs[summed ? 0 : i], accumulate));
  device.run(kernels::Merged<Kernel>{parts, summed});
}

void launch_products(std::span<const LocalProduct> products, std::span<const Array> outputs, bool accumulate = false) {
  switch (products[0].kind) {
    case ProductKind::grouped: return launch_as<kernels::GroupedGemm>(products, outputs, accumulate);
    case ProductKind::grouped_outer: return launch_as<kernels::TransposedGroupedGemm>(products, outputs, accumulate);
    default: return launch_as<kernels::Gemm>(products, outputs, accumulate);
  }
}

}  // namespace

Value LocalProduct::run(DType dtype) const { return run_summed({this, 1}, dtype); }

void add_each_to(std::span<const Array> sums, std::span<const LocalProduct> products) {
  launch_products(products, sums, true);
}

std::vector<Value> run_merged(std::span<const LocalProduct> products, DType dtype) {
  std::vector<Array> outputs;
  outputs.reserve(products.size());
  for (const LocalProduct& product : products) outputs.push_back(product.natural.empty(dtype));
  if (!products.empty()) launch_products(products, outputs);
  std::vector<Value> results;
  results.reserve(products.size());
  for (std::size_t i = 0; i < products.size(); ++i)
    results.push_back(permuted({products[i].natural, outputs[i]}, products[i].order));
  return results;
}

bool can_sum(const LocalProduct& a, const LocalProduct& b) {
  const Dims &left = a.a.matrix.values.shape, &right = b.a.matrix.values.shape;
  return a.kind == b.kind && a.natural.layout == b.natural.layout && left[0] == right[0] && left[1] == right[1];
}

Value run_summed(std::span<const LocalProduct> products, DType dtype) {
  const Array out = products[0].natural.empty(dtype);
  launch_products(products, {&out, 1});
  return permuted({products[0].natural, out}, products[0].order);
}

}  // namespace tessera::detail
