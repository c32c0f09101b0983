#include "runtime/kernel_costs.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/fused_kernels.hpp"

namespace tessera::detail {
namespace {

/// The bytes in `view`, without the elements that a stride of 0 repeats.
double bytes_in(const View& view) {
  auto bytes = static_cast<double>(size_of(view.dtype));
  for (std::size_t dim = 0; dim < view.shape.size(); ++dim)
    bytes *= view.strides[dim] == 0 ? 1 : static_cast<double>(view.shape[dim]);
  return bytes;
}
double bytes_in(const kernels::Matrix& matrix) { return bytes_in(matrix.values); }

template <class... Operands>
double bytes_in_all(const Operands&... operands) {
  return (bytes_in(operands) + ...);
}

/// A block that is larger than a GPU's tile has its amax found in a pass of its own.
double bytes_encoded(const kernels::Encode& kernel) {
  const Dims& shape = kernel.shape();
  const auto elements = static_cast<double>(element_count(shape));
  double written = 0;
  int passes = 1;
  for (const auto* targets : {&kernel.targets, &kernel.up_targets}) {
    for (const kernels::Encode::Target& target : *targets) {
      written += elements + bytes_in(target.codes.scales.value());
      if (spans_gpu_tiles(target.codes)) passes = 2;
    }
  }
  const int operands = kernel.grad ? 3 : kernel.up ? 2 : 1;
  return passes * operands * elements * static_cast<double>(size_of(kernel.x.dtype)) + written;
}

/// Each later term of a sum of products reads that sum.
template <class Part>
double bytes_of_sum(const kernels::Merged<Part>& merged) {
  if constexpr (requires { merged.parts[0].out; })
    return merged.summed ? static_cast<double>(merged.parts.size() - 1) * bytes_in(merged.parts[0].out) : 0;
  else
    return 0;
}

/// The bytes that a kernel reads and writes, without its small operands. Kernels with similar operands share a case.
template <class K>
double bytes_moved(const K& k) {
  if constexpr (std::is_same_v<K, kernels::AdamW>)
    return 3 * bytes_in(k.weights) + 4 * bytes_in(k.first_moment) + (k.working_copy ? bytes_in(*k.working_copy) : 0);
  else if constexpr (std::is_same_v<K, kernels::Encode>)
    return bytes_encoded(k);
  else if constexpr (std::is_same_v<K, kernels::RmsNorm>)
    return bytes_in(k.x) + (k.sum ? bytes_in_all(k.sum->a, k.sum->b) : 0) + (k.only_statistics ? 0 : bytes_in(k.out));
  else if constexpr (std::is_same_v<K, kernels::RmsNormGradient>)
    return bytes_in_all(k.x, k.grad, k.dx) + (k.addend ? bytes_in(*k.addend) : 0);
  else if constexpr (requires { k.parts; })
    return std::transform_reduce(k.parts.begin(), k.parts.end(), 0.0, std::plus(),
                                 [](const auto& part) { return bytes_moved(part); }) +
           bytes_of_sum(k);
  else if constexpr (std::is_same_v<K, kernels::GatherRows> || std::is_same_v<K, kernels::Lookup>)
    return 2 * bytes_in(k.out);
  else if constexpr (std::is_same_v<K, kernels::Select>)
    return bytes_in_all(k.mask, k.a, k.b, k.out);
  else if constexpr (requires { k.forward; })
    return 2 * bytes_moved(k.forward);
  else if constexpr (requires { k.q; })
    return bytes_in_all(k.q, k.k, k.v, k.out);
  else if constexpr (requires { k.accumulate; })
    return bytes_in_all(k.a, k.b, k.out) + (k.accumulate ? bytes_in(k.out) : 0);
  else if constexpr (requires { k.a; })
    return bytes_in_all(k.a, k.b, k.out);
  else if constexpr (requires { k.dgate; })
    return 5 * bytes_in(k.gate);
  else if constexpr (requires { k.gate; })
    return 3 * bytes_in(k.gate);
  else if constexpr (requires { k.dx; })
    return bytes_in_all(k.x, k.grad, k.dx);
  else if constexpr (requires { bytes_in(k.x), bytes_in(k.codes); })
    return bytes_in_all(k.x, k.codes);
  else if constexpr (requires { bytes_in(k.codes), k.out; })
    return bytes_in_all(k.codes, k.out);
  else if constexpr (requires { k.x, k.out; })
    return bytes_in_all(k.x, k.out);
  else if constexpr (requires { k.from, k.out; })
    return bytes_in_all(k.from, k.out);
  else if constexpr (requires { k.to; })
    return bytes_in_all(k.from, k.to);
  else if constexpr (requires { k.tokens; })
    return bytes_in_all(k.tokens, k.rows);
  else if constexpr (requires { k.x; })
    return bytes_in(k.x);
  else if constexpr (requires { k.out; })
    return bytes_in(k.out);
  else if constexpr (requires { k.teacher; })
    return (k.teacher ? 2 : 1) * bytes_in(k.logits) + bytes_in(k.narrow_gradient.value_or(k.logits));
  else if constexpr (requires { k.logits; })
    return 2 * bytes_in(k.logits);
  else if constexpr (requires { k.values; })
    return 2 * bytes_in(k.values);
  else if constexpr (requires { k.grad; })
    return 3 * bytes_in(k.grad);
  else
    return 0;
}

/// The element size of a kernel's GEMMs, which run at the rate of their wider operand.
template <class K>
std::int64_t product_width(const K& k) {
  if constexpr (requires { k.a.values; })
    return std::max(size_of(k.a.values.dtype), size_of(k.b.values.dtype));
  else if constexpr (requires { k.parts; })
    return product_width(k.parts[0]);
  else if constexpr (requires { k.forward; })
    return product_width(k.forward);
  else if constexpr (std::is_same_v<K, kernels::Attention>)
    return size_of(k.q.dtype);
  else
    return size_of(DType::float32);
}

}  // namespace

Hardware cpu_hardware() {
  return {.name = "cpu",
          .kind = DeviceKind::cpu,
          .memory_bytes = std::int64_t{16} << 30,
          .float32_flops = 200e9,
          .bfloat16_flops = 200e9,
          .fp8_flops = 200e9,
          .memory_bytes_per_s = 45e9,
          .node_bytes_per_s = 20e9,
          .network_bytes_per_s = 1.25e9,
          .latency_seconds = 20e-6,
          .efficiency = 0.85};
}

double operand_bytes(const kernels::Kernel& kernel) {
  return std::visit([](const auto& k) { return bytes_moved(k); }, kernel);
}

double busiest_flops(const kernels::Kernel& kernel, double flops) {
  const auto* gradient = std::get_if<kernels::AttentionGradient>(&kernel);
  const auto* attention = gradient != nullptr ? &gradient->forward : std::get_if<kernels::Attention>(&kernel);
  if (attention == nullptr || attention->visible_pairs() == 0) return flops;
  // Causal queries see most at the end of the keys, and those of a two-sided window in the middle.
  const std::int64_t last_start = attention->key_count() - attention->q.shape[1];
  kernels::Attention elsewhere = *attention;
  double most = attention->visible_pairs();
  for (const std::int64_t start : {last_start, last_start / 2}) {
    elsewhere.first_query = start;
    most = std::max(most, elsewhere.visible_pairs());
  }
  return flops * most / attention->visible_pairs();
}

double estimated_seconds(const kernels::Kernel& kernel, double flops, const Hardware& hardware) {
  const auto [bytes, width] =
      std::visit([](const auto& k) { return std::pair(bytes_moved(k), product_width(k)); }, kernel);
  const double rate = width == 1 ? hardware.fp8_flops : width == 2 ? hardware.bfloat16_flops : hardware.float32_flops;
  return std::max(std::max(flops / rate, bytes / hardware.memory_bytes_per_s) / hardware.efficiency,
                  hardware.kernel_seconds);
}

}  // namespace tessera::detail
