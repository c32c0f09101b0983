#include "cuda/gemm/hopper_products.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "cuda/kernels.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

using hopper::E5m2;
using hopper::Form;
using hopper::scale_tile;

constexpr std::int64_t scale_bytes = sizeof(float);

/// Each group has one of these matrices with aligned rows.
GroupStride by_matrix(const View& stack) {
  return {stack.data(), stack.strides[0] * size_of(stack.dtype), 0, leading_of(stack)};
}

/// Each group has a run of these aligned rows.
GroupStride by_rows(const View& stack) {
  return {stack.data(), 0, leading_of(stack) * size_of(stack.dtype), leading_of(stack)};
}

/// An operand as CUTLASS takes it.
struct Operand {
  GroupStride values, scales{};
  Array room{}, scale_room{};
  ScaleCopy copy{};
  bool needs_own_tiles = false;  ///< `room` is still to be filled.
};

/// One product as CUTLASS takes it.
class StagedProduct {
 public:
  /// It does not copy an operand again that `earlier` has too.
  StagedProduct(const Groups& groups, const Product& product, bool in_fp8, const StagedProduct* earlier,
                const Context& context)
      : groups_(groups), product_(product), context_(context), form_(in_fp8 ? fp8_form() : bf16_form()) {
    const auto operand = [&](const Scaled& x, bool is_a) {
      if (earlier != nullptr && (groups.outer || is_a) &&
          is_same_operand(x, is_a ? earlier->product_.a : earlier->product_.b)) {
        const Operand& made = is_a ? earlier->a_ : earlier->b_;
        return Operand{made.values, made.scales};
      }
      return !in_fp8 ? bf16_operand(x, is_a) : groups.outer ? in_own_tiles(x) : fp8_operand(x, is_a);
    };
    a_ = operand(product.a, true);
    b_ = operand(product.b, false);
    const View& wanted = product.out;
    const DType dtype =
        form_ == Form::bf16_weight_gradient || form_ == Form::fp8_tiles ? DType::float32 : DType::bfloat16;
    out_ =
        wanted.dtype == dtype && has_aligned_rows(wanted) ? Staged{wanted} : aligned_room(dtype, wanted.shape, context);
  }

  GroupedProblem problem() const {
    const Dims& shape = product_.out.shape;
    const bool in_fp8 = form_ >= Form::fp8_blocks;
    const std::int64_t k = groups_.outer ? 0 : round_up(product_.a.columns(), in_fp8 ? scale_tile : 1);
    return {.shape = {static_cast<std::int32_t>(groups_.outer ? shape[1] : 0), static_cast<std::int32_t>(shape[2]),
                      static_cast<std::int32_t>(k)},
            .in_tiles = in_fp8 && groups_.outer,
            .a = a_.values,
            .b = b_.values,
            .out = groups_.outer ? by_matrix(out_.values) : by_rows(out_.values),
            .a_scales = a_.scales,
            .b_scales = b_.scales,
            .copies = {a_.copy, b_.copy},
            .zeroed_row_bytes = adds_in_place() ? 0 : shape[2] * size_of(out_.values.dtype)};
  }

  void fill_own_tiles(const OwnTile* tiles) const {
    if (a_.needs_own_tiles) copy_to_own_tiles(product_.a, tiles, a_.room.view(), context_);
    if (b_.needs_own_tiles) copy_to_own_tiles(product_.b, tiles, b_.room.view(), context_);
  }

  bool can_share_launch(const StagedProduct& other) const {
    return form_ == other.form_ && e5m2() == other.e5m2() && adds_in_place() == other.adds_in_place() &&
           product_.out.data() != other.product_.out.data();
  }

  void start(const hopper::GroupTable& table) const {
    ++context_.routes->cutlass;
    const hopper::GroupedCall call{table,        context_.workspace,       Context::workspace_bytes,
                                   context_.gpu, context_.multiprocessors, context_.stream,
                                   e5m2(),       adds_in_place()};
    if (const char* failure = hopper::multiply(form_, call)) {
      throw Error(fmt::format(
          "cuda: CUTLASS did not start a grouped product: {}. TESSERA_CUDA_AVOID=cutlass does without it.", failure));
    }
  }

  void finish() const {
    if (!out_.room) return;
    if (!product_.accumulate) return run(kernels::Copy{out_.values, product_.out}, context_);
    run(kernels::Binary{kernels::BinaryOp::add, product_.out, out_.values, product_.out}, context_);
  }

 private:
  bool adds_in_place() const { return product_.accumulate && !out_.room; }
  E5m2 e5m2() const {
    return product_.a.dtype() == DType::e5m2 ? E5m2::a : product_.b.dtype() == DType::e5m2 ? E5m2::b : E5m2::neither;
  }

  Form bf16_form() const {
    if (groups_.outer) return Form::bf16_weight_gradient;
    return product_.b.row_major() ? Form::bf16_forward : Form::bf16_input_gradient;
  }

  Form fp8_form() const {
    if (groups_.outer || product_.out.dtype != DType::bfloat16 || e5m2() == E5m2::b) return Form::fp8_tiles;
    if (product_.b.scales.rows.constant_over(scale_tile)) return Form::fp8_blocks;
    return e5m2() == E5m2::neither ? Form::fp8_lines : Form::fp8_tiles;
  }

  Operand bf16_operand(const Scaled& x, bool is_a) const {
    const bool along_k = !groups_.outer && (is_a || form_ == Form::bf16_forward);
    const Staged rows = with_aligned_rows(along_k ? x : x.transposed(), DType::bfloat16, context_);
    return {.values = groups_.outer || is_a ? by_rows(rows.values) : by_matrix(rows.values), .room = rows.room};
  }

  Operand fp8_operand(const Scaled& x, bool is_a) const {
    const std::int64_t tiles = ceil_div(x.columns(), scale_tile);
    const std::int64_t span = !is_a && form_ == Form::fp8_blocks ? scale_tile : 1, lines = ceil_div(x.rows(), span);
    const Staged codes = padded_codes(x.values, x.rows(), 0, tiles * scale_tile, context_);
    const Array scales = context_.device.empty(DType::float32, {x.matrices(), tiles, lines});
    auto* to = scales.view().data<float>();
    return {is_a ? by_rows(codes.values) : by_matrix(codes.values),
            is_a ? GroupStride{to, 0, tiles * scale_bytes} : GroupStride{to, lines * tiles * scale_bytes},
            codes.room,
            scales,
            {is_a ? ScaleCopy::Cut::lines : ScaleCopy::Cut::matrices, x.scales, to, scales.size(), lines, tiles, span}};
  }

  Operand in_own_tiles(const Scaled& x) const {
    const std::int64_t lines = x.rows(), tiles = groups_.own_tiles();
    const Array codes = context_.device.empty(x.dtype(), {lines, tiles * scale_tile});
    const Array scales = context_.device.empty(DType::float32, {tiles, lines});
    auto* to = scales.view().data<float>();
    return {{codes.view().data(), 0, scale_tile, tiles * scale_tile},
            {to, 0, lines * scale_bytes},
            codes,
            scales,
            {ScaleCopy::Cut::own_tiles, x.scales, to, scales.size(), lines, tiles},
            true};
  }

  const Groups& groups_;
  const Product& product_;
  const Context& context_;
  Form form_;
  Operand a_{}, b_{};
  Staged out_;
};

}  // namespace

void multiply_on_hopper(const Groups& groups, std::span<const Product> products, bool in_fp8, const Context& context) {
  std::vector<StagedProduct> parts;
  std::vector<GroupedProblem> problems;
  parts.reserve(products.size());
  for (const Product& product : products) {
    const StagedProduct* first = parts.empty() ? nullptr : parts.data();
    problems.push_back(parts.emplace_back(groups, product, in_fp8, first, context).problem());
  }
  const PreparedGroups prepared = prepare_groups(groups, problems, context);
  for (const StagedProduct& part : parts) part.fill_own_tiles(prepared.own_tiles);
  const bool together = std::all_of(parts.begin() + 1, parts.end(),
                                    [&](const StagedProduct& part) { return parts[0].can_share_launch(part); });
  if (together) parts[0].start(prepared.table);
  const auto count = static_cast<int>(groups.count);
  for (int first = 0; const StagedProduct& part : parts) {
    if (!together) part.start(prepared.table.part(first, count));
    part.finish();
    first += count;
  }
}

}  // namespace tessera::detail::cuda
