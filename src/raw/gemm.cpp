#include "tessera/raw/gemm.hpp"

#include <fmt/format.h>

#include <numeric>

#include "raw/call.hpp"

namespace tessera::raw {
namespace {

using detail::RawCall;
using detail::View;
using detail::kernels::Matrix;

constexpr DType operand_types[] = {DType::e4m3, DType::e5m2, DType::int8, DType::bfloat16, DType::float32};

bool has_contiguous_rows(const View& matrices) { return matrices.strides.back() == 1 || matrices.shape.back() <= 1; }

void require_unit_stride(const RawCall& call, std::string_view name, const View& matrices) {
  const View one = matrices.shape.size() == 3 ? matrices.at(0) : matrices;
  if ((has_contiguous_rows(one) || has_contiguous_rows(one.transposed())) && !detail::overlaps_itself(one)) return;
  call.refuse("{} has the strides {}, but its rows or its columns must be contiguous and apart. Copy it first", name,
              to_string(matrices.strides));
}

Matrix gemm_operand(RawCall& call, std::string_view name, const Operand& operand, std::size_t rank,
                    std::string_view form) {
  call.require_rank(name, operand.values.shape, rank, form);
  const View values = call.input(name, operand.values, operand_types);
  require_unit_stride(call, name, values);
  return operand.scales ? call.with_input_scales(name, values, *operand.scales, operand.block) : Matrix{values};
}

View gemm_output(RawCall& call, const Buffer& out, const Dims& shape, std::string_view form) {
  call.require_shape("out", out.shape, shape, form);
  const View view = call.output("out", out, detail::real_types);
  require_unit_stride(call, "out", view);
  return view;
}

void require_same_depth(const RawCall& call, const Matrix& a, const Matrix& b) {
  const Dims &left = a.values.shape, &right = b.values.shape;
  if (left.back() == right[right.size() - 2]) return;
  call.refuse("a is {} and b is {}, but a needs as many columns as b has rows. transposed() turns an operand",
              to_string(left), to_string(right));
}

/// Group sizes as a kernel takes them, and on the host too if that costs no wait.
class CheckedSizes {
 public:
  CheckedSizes(RawCall& call, Device& device, const GroupSizes& given, std::int64_t rows) {
    if (const auto* buffer = std::get_if<ConstBuffer>(&given.sizes)) {
      call.require_rank("sizes", buffer->shape, 1, "[groups]");
      on_device_ = detail::contiguous_input(device, call.input("sizes", *buffer, detail::only_int32));
      if (device.cuda_stream() || !device.holds_values()) return;
      on_host_ = {on_device_.data<std::int32_t>(), static_cast<std::size_t>(on_device_.size())};
    } else {
      on_host_ = std::get<std::span<const std::int32_t>>(given.sizes);
      on_device_ = device.upload(on_host_, {std::ssize(on_host_)});
    }
    for (std::size_t group = 0; group < on_host_.size(); ++group) {
      if (on_host_[group] < 0) call.refuse("group {} has the negative size {}", group, on_host_[group]);
    }
    const std::int64_t total = std::accumulate(on_host_.begin(), on_host_.end(), std::int64_t{0});
    if (total > rows)
      call.refuse("the group sizes add up to {}, but there are {} rows. Give sizes, not offsets", total, rows);
  }

  std::int64_t groups() const { return on_device_.size(); }
  View view() const { return on_device_.view(); }
  const std::int32_t* on_host() const { return on_host_.data(); }

 private:
  Array on_device_;
  std::span<const std::int32_t> on_host_;
};

}  // namespace

void gemm(Device& device, const Operand& a, const Operand& b, const Buffer& out, const GemmOptions& options) {
  RawCall call("gemm", device);
  call.require_matrices("a", a.values.shape);
  const std::size_t rank = a.values.shape.size();
  const bool stacked = rank == 3;
  const Matrix left = gemm_operand(call, "a", a, rank, "");
  const Matrix right = gemm_operand(call, "b", b, rank, stacked ? "[matrices, k, n], as a is a stack" : "[k, n]");
  require_same_depth(call, left, right);
  if (stacked && a.values.shape[0] != b.values.shape[0])
    call.refuse("a has {} matrices, but b has {}", a.values.shape[0], b.values.shape[0]);
  Dims shape = a.values.shape;
  shape.back() = b.values.shape.back();
  const View result = gemm_output(call, out, shape, stacked ? "[matrices, m, n]" : "[m, n]");
  if (has_contiguous_rows(result)) return device.run(detail::kernels::Gemm{left, right, result, options.accumulate});
  device.run(detail::kernels::Gemm{right.transposed(), left.transposed(), result.transposed(), options.accumulate});
}

void grouped_gemm(Device& device, const Operand& a, const Operand& b, const GroupSizes& sizes, const Buffer& out) {
  RawCall call("grouped_gemm", device);
  const Matrix left = gemm_operand(call, "a", a, 2, "[rows, k]");
  const Matrix right = gemm_operand(call, "b", b, 3, "[groups, k, n]");
  require_same_depth(call, left, right);
  const CheckedSizes checked(call, device, sizes, a.values.shape[0]);
  if (checked.groups() != b.values.shape[0])
    call.refuse("there are {} group sizes, but b has {} matrices", checked.groups(), b.values.shape[0]);
  const View result = gemm_output(call, out, {a.values.shape[0], b.values.shape[2]}, "[rows, n]");
  if (!has_contiguous_rows(result))
    call.refuse("out has the strides {}, but its rows must be contiguous", to_string(result.strides));
  device.run(detail::kernels::GroupedGemm{left, right, checked.view(), result, checked.on_host()});
}

void grouped_gemm_wgrad(Device& device, const Operand& a, const Operand& b, const GroupSizes& sizes,
                        const Buffer& out) {
  using detail::kernels::TransposedGroupedGemm;
  RawCall call("grouped_gemm_wgrad", device);
  const Matrix left = gemm_operand(call, "a", a, 2, "[m, rows]");
  const Matrix right = gemm_operand(call, "b", b, 2, "[rows, n]");
  require_same_depth(call, left, right);
  const CheckedSizes checked(call, device, sizes, b.values.shape[0]);
  const View result =
      gemm_output(call, out, {checked.groups(), a.values.shape[0], b.values.shape[1]}, "[groups, m, n]");
  if (has_contiguous_rows(result))
    return device.run(TransposedGroupedGemm{left, right, checked.view(), result, checked.on_host()});
  device.run(TransposedGroupedGemm{right.transposed(), left.transposed(), checked.view(), result.transposed(),
                                   checked.on_host()});
}

}  // namespace tessera::raw
