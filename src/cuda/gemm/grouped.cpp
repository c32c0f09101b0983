// The routes of a grouped GEMM: one of CUTLASS's kernels, which read the sizes on the device, or else a dense GEMM for
// each group.

#include <fmt/format.h>

#include <limits>
#include <vector>

#include "cuda/gemm/hopper_products.hpp"
#include "cuda/kernels.hpp"

namespace tessera::detail::cuda {
namespace {

using hopper::scale_tile;

/// `a` is one matrix. In an outer product so is `b`, and the groups cut k; otherwise they cut the lines of `a`.
struct Grouped : Product {
  Groups groups;
  const std::int32_t* sizes_on_host = nullptr;
  std::vector<std::int32_t>* host_cache = nullptr;
};

std::vector<std::int32_t> sizes_on_host(const Grouped& grouped, const Context& context) {
  const std::int64_t count = grouped.groups.count;
  if (grouped.sizes_on_host != nullptr) return {grouped.sizes_on_host, grouped.sizes_on_host + count};
  std::vector<std::int32_t> uncached;
  std::vector<std::int32_t>& sizes = grouped.host_cache != nullptr ? *grouped.host_cache : uncached;
  if (sizes.empty()) sizes = context.device.download<std::int32_t>(Array::borrow(grouped.groups.sizes, {count}));
  return sizes;
}

void multiply_one_by_one(const Grouped& grouped, const Context& context) {
  const std::vector<std::int32_t> sizes = sizes_on_host(grouped, context);
  require_group_sizes(grouped.groups.outer, sizes, grouped.groups.rows);

  const Scaled &a = grouped.a, &b = grouped.b;
  std::int64_t first = 0;
  for (std::int64_t group = 0; group < std::ssize(sizes); first += sizes[group++]) {
    const std::int64_t size = sizes[group];
    multiply(grouped.groups.outer ? Product{a.slice(2, first, size), b.slice(2, first, size),
                                            grouped.out.slice(0, group, 1), grouped.accumulate}
                                  : Product{a.slice(1, first, size), b.slice(0, group, 1),
                                            grouped.out.slice(1, first, size), grouped.accumulate},
             context);
  }
  if (!grouped.groups.outer && !grouped.accumulate)
    run(kernels::Fill{grouped.out.slice(1, first, grouped.groups.rows - first), 0}, context);
}

enum class GroupedRoute : std::uint8_t { one_by_one, bf16, fp8 };

struct GroupedChoice {
  GroupedRoute route;
  const char* cause = nullptr;  ///< Why the route is slower than the one that is meant for these operands, if it is.
};

GroupedChoice route_of(const Grouped& grouped, const Context& context) {
  using enum GroupedRoute;
  const Scaled &a = grouped.a, &b = grouped.b;
  const bool empty = grouped.out.size() == 0 || a.columns() == 0 || grouped.groups.count == 0;
  if (empty || context.avoided.cutlass) return {one_by_one};
  // A user who computes in float32 has asked for no tensor cores.
  const bool wide = a.dtype() == DType::float32 || b.dtype() == DType::float32;
  const auto slow = [wide](const char* cause) { return GroupedChoice{one_by_one, wide ? nullptr : cause}; };
  if (context.capability != 90) return slow("CUTLASS's kernels are for Hopper");
  if (!context.hopper_kernels) return slow("this build has no CUTLASS");
  const std::int64_t padded_rows = grouped.groups.rows + scale_tile * (grouped.groups.count + 1);
  if (std::max({padded_rows, a.rows(), b.rows(), a.columns()}) > std::numeric_limits<std::int32_t>::max())
    return slow("an extent needs over 31 bits");
  if (grouped.groups.count > most_groups) return slow("there are over 4,096 groups");
  constexpr const char* odd_width = "a width is not a multiple of 8";
  if (b.rows() % 8 != 0) return slow(odd_width);

  const char* unused_units =
      a.dtype() == DType::int8 && b.dtype() == DType::int8 ? "tessera has no int8 kernel for GPUs" : nullptr;
  if (context.fp8_units && is_fp8(a.dtype()) && is_fp8(b.dtype())) {
    const bool tiled = a.scales.columns.constant_over(scale_tile) && b.scales.columns.constant_over(scale_tile);
    if (tiled && a.dtype() == DType::e5m2 && b.dtype() == DType::e5m2)
      return slow("fp8 units need one operand in e4m3");
    if (tiled) return {fp8};
    unused_units = "their scales change within 128 summed elements";
  }
  // In decoding, widening every expert's codes would cost more than multiplying the few rows.
  if (!grouped.groups.outer && size_of(b.dtype()) == 1 && grouped.groups.rows < grouped.groups.count)
    return {one_by_one};
  const auto is_exact = [](const Scaled& x) { return x.dtype() != DType::float32 && x.scales.data == nullptr; };
  if (grouped.out.dtype != DType::bfloat16 && !(grouped.groups.outer && is_exact(a) && is_exact(b)))
    return slow("no grouped kernel gives float32 from these operands");
  return (grouped.groups.outer ? a.rows() : a.columns()) % 8 == 0 ? GroupedChoice{bf16, unused_units} : slow(odd_width);
}

/// The parts have the same groups.
void multiply_groups(std::span<const Grouped> parts, const Context& context) {
  std::vector<GroupedRoute> routes;
  for (const Grouped& part : parts) {
    require_matrix(part.a.values);
    require_matrix(part.b.values);
    const auto [route, cause] = route_of(part, context);
    routes.push_back(route);
    if (cause == nullptr) continue;
    context.routes->fall_back(fmt::format("grouped products run {}, since {}",
                                          route == GroupedRoute::bf16 ? "in bfloat16" : "one group at a time", cause));
  }
  for (std::size_t first = 0, end = 1; first < parts.size(); first = end++) {
    if (routes[first] == GroupedRoute::one_by_one) {
      multiply_one_by_one(parts[first], context);
      continue;
    }
    while (end < std::min(parts.size(), first + most_merged_products) && routes[end] == routes[first]) ++end;
    const std::vector<Product> together(&parts[first], parts.data() + end);
    multiply_on_hopper(parts[first].groups, together, routes[first] == GroupedRoute::fp8, context);
  }
}

template <class Kernel>
void run_merged_groups(const kernels::Merged<Kernel>& merged, const Context& context) {
  constexpr bool outer = std::is_same_v<Kernel, kernels::TransposedGroupedGemm>;
  std::vector<Grouped> parts;
  for (const Kernel& kernel : merged.parts) {
    Product product{Scaled::of(kernel.a), Scaled::of(kernel.b).transposed(), as_stack(kernel.out),
                    merged.summed && !parts.empty()};
    if constexpr (outer) product.accumulate |= kernel.accumulate;
    const Groups groups{kernel.sizes.template data<std::int32_t>(), kernel.sizes.size(),
                        outer ? product.a.columns() : product.a.rows(), outer};
    parts.push_back({product, groups, kernel.sizes_on_host, kernel.host_cache});
  }
  multiply_groups(parts, context);
}

}  // namespace

// A product's last wave of tiles leaves multiprocessors idle, and in one launch the next product's tiles take those.
// That must gain enough to pay for leaving cuBLASLt, which also has better kernels for what cannot fill the GPU.
bool multiply_as_groups(std::span<const Product> products, const Context& context) {
  const bool in_fp8 = is_fp8(products[0].a.dtype());
  const Groups whole{.rows = products[0].a.rows()};
  if (products.size() > most_merged_products || whole.rows < scale_tile) return false;
  std::int64_t tiles = 0, waves_apart = 0;
  for (const Product& product : products) {
    const bool plain = product.a.dtype() == DType::bfloat16 && product.b.dtype() == DType::bfloat16;
    const GroupedRoute route = route_of({product, whole}, context).route;
    if (product.a.matrices() != 1 || product.a.rows() != whole.rows || product.out.dtype != DType::bfloat16 ||
        product.accumulate || (in_fp8 ? route != GroupedRoute::fp8 : route != GroupedRoute::bf16 || !plain)) {
      return false;
    }
    const std::int64_t own = ceil_div(whole.rows, 128) * ceil_div(product.b.rows(), in_fp8 ? 128 : 256);
    tiles += own;
    waves_apart += ceil_div(own, context.multiprocessors);
  }
  if (4 * tiles < 3 * std::int64_t{context.multiprocessors} ||
      4 * ceil_div(tiles, context.multiprocessors) > 3 * waves_apart)
    return false;
  multiply_on_hopper(whole, products, in_fp8, context);
  return true;
}

void run(const kernels::Merged<kernels::GroupedGemm>& kernel, const Context& context) {
  run_merged_groups(kernel, context);
}

void run(const kernels::Merged<kernels::TransposedGroupedGemm>& kernel, const Context& context) {
  run_merged_groups(kernel, context);
}

void run(const kernels::GroupedGemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::GroupedGemm>{{&kernel, 1}}, context);
}

void run(const kernels::TransposedGroupedGemm& kernel, const Context& context) {
  run(kernels::Merged<kernels::TransposedGroupedGemm>{{&kernel, 1}}, context);
}

}  // namespace tessera::detail::cuda
