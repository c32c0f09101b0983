// The routes of a grouped GEMM: one of CUTLASS's kernels, which read the sizes on the device, or else a dense GEMM for
// each group.

#include <fmt/format.h>

#include <limits>
#include <vector>

#include "cuda/gemm/groups.hpp"
#include "cuda/kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

using hopper::Form;
using hopper::scale_tile;

/// `a` is one matrix. In an outer product so is `b`, and the groups cut k; otherwise they cut the lines of `a`.
struct Grouped : Product {
  View sizes;
  const std::int32_t* sizes_on_host;
  bool outer;

  std::int64_t rows() const { return outer ? a.columns() : a.rows(); }
};

void multiply_one_by_one(const Grouped& grouped, const Context& context) {
  std::vector<std::int32_t> sizes(grouped.sizes.size());
  if (grouped.sizes_on_host != nullptr) {
    std::copy_n(grouped.sizes_on_host, sizes.size(), sizes.begin());
  } else {
    sizes =
        context.device.download<std::int32_t>(Array::borrow(grouped.sizes.data<std::int32_t>(), grouped.sizes.shape));
  }
  require_group_sizes(grouped.outer, sizes, grouped.rows());

  const Scaled &a = grouped.a, &b = grouped.b;
  std::int64_t first = 0;
  for (std::int64_t group = 0; group < std::ssize(sizes); first += sizes[group++]) {
    const std::int64_t size = sizes[group];
    multiply(grouped.outer ? Product{a.slice(2, first, size), b.slice(2, first, size), grouped.out.slice(0, group, 1),
                                     grouped.accumulate}
                           : Product{a.slice(1, first, size), b.slice(0, group, 1), grouped.out.slice(1, first, size)},
             context);
  }
  if (!grouped.outer) run(kernels::Fill{grouped.out.slice(1, first, grouped.rows() - first), 0}, context);
}

/// Each group has one of these matrices with aligned rows.
GroupStride by_matrix(const View& stack) {
  return {stack.data(), stack.strides[0] * size_of(stack.dtype), 0, leading_of(stack)};
}

/// Each group has a run of these aligned rows.
GroupStride by_rows(const View& stack) {
  return {stack.data(), 0, leading_of(stack) * size_of(stack.dtype), leading_of(stack)};
}

class HopperProduct {
 public:
  HopperProduct(const Grouped& grouped, const Context& context)
      : grouped_(grouped),
        context_(context),
        bounds_(find_bounds(grouped.sizes, grouped.rows(), grouped.outer, context)) {}

  void rows_in_bf16() const {
    const bool along_k = grouped_.b.row_major();
    const Staged a = with_aligned_rows(grouped_.a, DType::bfloat16, context_);
    const Staged b = with_aligned_rows(along_k ? grouped_.b : grouped_.b.transposed(), DType::bfloat16, context_);
    start({.form = along_k ? Form::bf16_forward : Form::bf16_input_gradient,
           .a = by_rows(a.values),
           .b = by_matrix(b.values)},
          grouped_.a.columns());
  }

  void outer_in_bf16() const {
    const Staged a = with_aligned_rows(grouped_.a.transposed(), DType::bfloat16, context_);
    const Staged b = with_aligned_rows(grouped_.b.transposed(), DType::bfloat16, context_);
    start({.form = Form::bf16_weight_gradient, .a = by_rows(a.values), .b = by_rows(b.values)}, 0);
  }

  void rows_in_fp8() const {
    const std::int64_t tiles = ceil_div(grouped_.a.columns(), scale_tile), k = tiles * scale_tile;
    const bool blocks = grouped_.b.scales.rows.constant_over(scale_tile) && grouped_.out.dtype == DType::bfloat16 &&
                        grouped_.b.dtype() == DType::e4m3;
    const std::int64_t span = blocks ? scale_tile : 1, spans = ceil_div(grouped_.b.rows(), span);
    const Staged a = padded_codes(grouped_.a.values, grouped_.a.rows(), 0, k, context_);
    const Staged b = padded_codes(grouped_.b.values, grouped_.b.rows(), 0, k, context_);
    const Array a_scales = scales_by_group(grouped_.a, tiles, bounds_, context_);
    const Array b_scales = lay_out_scales(grouped_.b, {span, spans, 1}, {scale_tile, tiles, spans}, context_);
    start({.form = blocks ? Form::fp8_blocks : Form::fp8_tiles,
           .a = by_rows(a.values),
           .b = by_matrix(b.values),
           .a_scales = {a_scales.data<float>(), 0, tiles * scale_bytes},
           .b_scales = {b_scales.data<float>(), spans * tiles * scale_bytes}},
          k);
  }

  void outer_in_fp8() const {
    const OwnTiles a = in_own_tiles(grouped_.a, bounds_, context_), b = in_own_tiles(grouped_.b, bounds_, context_);
    const auto codes = [](const OwnTiles& x) {
      return GroupStride{x.codes.view().data(), 0, scale_tile, x.codes.shape()[1]};
    };
    const auto scales = [](const OwnTiles& x) {
      return GroupStride{x.scales.data<float>(), 0, x.scales.shape()[1] * scale_bytes};
    };
    start({.form = Form::fp8_tiles,
           .in_tiles = true,
           .a = codes(a),
           .b = codes(b),
           .a_scales = scales(a),
           .b_scales = scales(b)},
          0);
  }

 private:
  static constexpr std::int64_t scale_bytes = sizeof(float);

  /// Adds the shape and the output to `problem`.
  void start(GroupedProblem problem, std::int64_t k) const {
    const View& wanted = grouped_.out;
    const bool wide = problem.form == Form::bf16_weight_gradient || problem.form == Form::fp8_tiles;
    const DType dtype = wide ? DType::float32 : DType::bfloat16;
    const Staged out = wanted.dtype == dtype && has_aligned_rows(wanted) ? Staged{wanted}
                                                                         : aligned_room(dtype, wanted.shape, context_);
    problem.shape = {static_cast<std::int32_t>(grouped_.outer ? wanted.shape[1] : 0),
                     static_cast<std::int32_t>(wanted.shape[2]), static_cast<std::int32_t>(k)};
    problem.out = grouped_.outer ? by_matrix(out.values) : by_rows(out.values);
    Array room;
    hopper::GroupedCall call{make_table(problem, bounds_, room, context_),
                             context_.workspace,
                             Context::workspace_bytes,
                             context_.gpu,
                             context_.multiprocessors,
                             context_.stream,
                             grouped_.a.dtype() == DType::e5m2   ? hopper::E5m2::a
                             : grouped_.b.dtype() == DType::e5m2 ? hopper::E5m2::b
                                                                 : hopper::E5m2::neither};
    call.accumulate = grouped_.accumulate && !out.room;
    ++context_.routes->cutlass;
    if (const char* failure = hopper::multiply(problem.form, call)) {
      throw Error(fmt::format(
          "cuda: CUTLASS did not start a grouped product: {}. TESSERA_CUDA_AVOID=cutlass does without it.", failure));
    }
    if (!call.accumulate) zero_the_rest(out.values, bounds_, grouped_.outer, context_);
    if (!out.room) return;
    if (!grouped_.accumulate) return run(kernels::Copy{out.values, wanted}, context_);
    run(kernels::Binary{kernels::BinaryOp::add, wanted, out.values, wanted}, context_);
  }

  const Grouped& grouped_;
  const Context& context_;
  GroupBounds bounds_;
};

enum class GroupedRoute : std::uint8_t { one_by_one, bf16, fp8 };

struct GroupedChoice {
  GroupedRoute route;
  const char* cause = nullptr;  ///< Why the route is slower than the one that is meant for these operands, if it is.
};

GroupedChoice route_of(const Grouped& grouped, const Context& context) {
  using enum GroupedRoute;
  const Scaled &a = grouped.a, &b = grouped.b;
  const bool empty = grouped.out.size() == 0 || a.columns() == 0 || grouped.sizes.size() == 0;
  if (empty || context.avoided.cutlass) return {one_by_one};
  // A user who computes in float32 has asked for no tensor cores.
  const bool wide = a.dtype() == DType::float32 || b.dtype() == DType::float32;
  const auto slow = [wide](const char* cause) { return GroupedChoice{one_by_one, wide ? nullptr : cause}; };
  if (context.capability != 90) return slow("CUTLASS's kernels are for Hopper");
  if (!context.hopper_kernels) return slow("this build has no CUTLASS");
  const std::int64_t padded_rows = grouped.rows() + scale_tile * (grouped.sizes.size() + 1);
  if (std::max({padded_rows, a.rows(), b.rows(), a.columns()}) > std::numeric_limits<std::int32_t>::max())
    return slow("an extent needs over 31 bits");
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
  if (!grouped.outer && size_of(b.dtype()) == 1 && grouped.rows() < grouped.sizes.size()) return {one_by_one};
  const auto is_exact = [](const Scaled& x) { return x.dtype() != DType::float32 && x.scales.data == nullptr; };
  if (grouped.out.dtype != DType::bfloat16 && !(grouped.outer && is_exact(a) && is_exact(b)))
    return slow("no grouped kernel gives float32 from these operands");
  return (grouped.outer ? a.rows() : a.columns()) % 8 == 0 ? GroupedChoice{bf16, unused_units} : slow(odd_width);
}

void multiply_groups(const Grouped& grouped, const Context& context) {
  require_matrix(grouped.a.values);
  require_matrix(grouped.b.values);
  const auto [route, cause] = route_of(grouped, context);
  if (cause != nullptr) {
    context.routes->fall_back(fmt::format("grouped products run {}, since {}",
                                          route == GroupedRoute::bf16 ? "in bfloat16" : "one group at a time", cause));
  }
  if (route == GroupedRoute::one_by_one) return multiply_one_by_one(grouped, context);
  const HopperProduct product(grouped, context);
  if (route == GroupedRoute::fp8) return grouped.outer ? product.outer_in_fp8() : product.rows_in_fp8();
  return grouped.outer ? product.outer_in_bf16() : product.rows_in_bf16();
}

template <class Kernel>
Grouped grouped_of(const Kernel& kernel, bool outer, bool accumulate) {
  return {{Scaled::of(kernel.a), Scaled::of(kernel.b).transposed(), as_stack(kernel.out), accumulate},
          kernel.sizes,
          kernel.sizes_on_host,
          outer};
}

}  // namespace

void run(const kernels::GroupedGemm& kernel, const Context& context) {
  multiply_groups(grouped_of(kernel, false, false), context);
}

void run(const kernels::TransposedGroupedGemm& kernel, const Context& context) {
  multiply_groups(grouped_of(kernel, true, kernel.accumulate), context);
}

}  // namespace tessera::detail::cuda
