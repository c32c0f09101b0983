#include "tessera/runtime/device.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "runtime/fused_kernels.hpp"
#include "runtime/shape_device.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

namespace kernels = detail::kernels;

constexpr const char* kernel_names[] = {"Fill",
                                        "Copy",
                                        "RandomNormal",
                                        "Unary",
                                        "UnaryGradient",
                                        "Affine",
                                        "Binary",
                                        "Reduce",
                                        "SumSquares",
                                        "Gemm",
                                        "BlockStatistic",
                                        "ScalesFromRange",
                                        "Quantize",
                                        "Dequantize",
                                        "MarkRange",
                                        "KeepMarked",
                                        "RmsNorm",
                                        "RmsNormGradient",
                                        "Rope",
                                        "SwiGlu",
                                        "SwiGluGradient",
                                        "Attention",
                                        "AttentionGradient",
                                        "Lookup",
                                        "LookupGradient",
                                        "LogSumExp",
                                        "CrossEntropy",
                                        "AdamW",
                                        "GroupedGemm",
                                        "TransposedGroupedGemm",
                                        "TopK",
                                        "TakeAlong",
                                        "SortKeys",
                                        "GatherRows",
                                        "SumRows",
                                        "RowDots",
                                        "CausalConvolution",
                                        "CausalConvolutionGradient",
                                        "DeltaRule",
                                        "DeltaRuleGradient",
                                        "MergedGemm",
                                        "MergedGroupedGemm",
                                        "MergedGroupedOuterGemm",
                                        "Encode",
                                        "Compare",
                                        "Select",
                                        "Dropout",
                                        "CumulativeSum",
                                        "FindFirst",
                                        "LayerNorm",
                                        "LayerNormGradient",
                                        "Proportions",
                                        "ProportionsGradient",
                                        "PlaceRuns",
                                        "MergedSumSquares",
                                        "MergedAdamW",
                                        "DistinctGroups",
                                        "RoundStochastically",
                                        "MergedAttention"};
static_assert(std::size(kernel_names) == std::variant_size_v<kernels::Kernel>);

std::int64_t checked_bytes(DType dtype, const Dims& shape) {
  std::int64_t bytes = size_of(dtype);
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) {
      throw InputError(fmt::format("an array cannot have the shape {}", to_string(shape)));
    }
  }
  return bytes;
}

void require_bytes(std::string_view operation, const Array& array, std::size_t bytes) {
  if (std::cmp_equal(array.bytes(), bytes)) return;
  throw InputError(fmt::format("{}: a {} array of shape {} has {} bytes, not {}", operation, to_string(array.dtype()),
                               to_string(array.shape()), array.bytes(), bytes));
}

/// The FLOPs of one attention GEMM per element of the head dimension. Masked scores cost nothing.
double score_flops(const kernels::Attention& attention) {
  return 2 * static_cast<double>(attention.q.shape[0] * attention.q.shape[2]) * attention.visible_pairs();
}

/// The FLOPs of the recurrence's three products with the state.
double state_flops(const kernels::DeltaRule& rule) { return 6 * static_cast<double>(rule.v.size() * rule.k.shape[3]); }

void count(const kernels::Kernel& kernel, DeviceUsage& usage) {
  const auto count_parts = [&usage](const auto& merged) {
    if constexpr (requires { merged.parts; }) {
      for (const auto& part : merged.parts) count(part, usage);
    }
  };
  std::visit(count_parts, kernel);
  const auto count_product = [&usage](const auto& product, std::int64_t results) {
    usage.product_flops += 2 * static_cast<double>(results) * static_cast<double>(product.a.values.shape.back());
    const auto has = [&product](DType dtype) {
      return product.a.values.dtype == dtype || product.b.values.dtype == dtype;
    };
    if (has(DType::e4m3) || has(DType::e5m2)) ++usage.fp8_products;
    if (has(DType::int8)) ++usage.int8_products;
  };
  if (const auto* gemm = std::get_if<kernels::Gemm>(&kernel)) {
    count_product(*gemm, gemm->out.size());
  } else if (const auto* grouped = std::get_if<kernels::GroupedGemm>(&kernel)) {
    count_product(*grouped, grouped->out.size());
  } else if (const auto* outer = std::get_if<kernels::TransposedGroupedGemm>(&kernel)) {
    count_product(*outer, outer->out.shape[1] * outer->out.shape[2]);
  } else if (const auto* attention = std::get_if<kernels::Attention>(&kernel)) {
    usage.product_flops += score_flops(*attention) * static_cast<double>(attention->k.shape[3] + attention->v.shape[3]);
  } else if (const auto* gradient = std::get_if<kernels::AttentionGradient>(&kernel)) {
    const kernels::Attention& forward = gradient->forward;
    usage.product_flops += score_flops(forward) * static_cast<double>(3 * forward.k.shape[3] + 2 * forward.v.shape[3]);
  } else if (const auto* rule = std::get_if<kernels::DeltaRule>(&kernel)) {
    usage.product_flops += state_flops(*rule);
  } else if (const auto* rule_gradient = std::get_if<kernels::DeltaRuleGradient>(&kernel)) {
    usage.product_flops += 2 * state_flops(rule_gradient->forward);
  }
}

}  // namespace

std::string_view detail::name_of(const kernels::Kernel& kernel) { return kernel_names[kernel.index()]; }

void detail::ShapeDevice::copy_out(const View& from, std::span<std::byte> /*to*/) {
  throw Error(fmt::format("read: the shape-only device holds no values for this {} array", to_string(from.shape)));
}

struct Device::Meter {
  std::atomic<std::int64_t> live_bytes = 0;  // An array's last owner may be another rank's thread.
  DeviceUsage usage;
};

Device::Device() : meter_(std::make_shared<Meter>()) {}
Device::~Device() = default;

Array Device::empty(DType dtype, const Dims& shape) {
  struct Metered {
    Metered(std::shared_ptr<std::byte> allocation, std::shared_ptr<Meter> owner, std::int64_t size)
        : memory(std::move(allocation)), meter(std::move(owner)), bytes(size) {
      meter->usage.peak_bytes = std::max(meter->usage.peak_bytes, meter->live_bytes += bytes);
    }
    ~Metered() { meter->live_bytes -= bytes; }

    std::shared_ptr<std::byte> memory;
    std::shared_ptr<Meter> meter;
    std::int64_t bytes;
  };
  const std::int64_t bytes = checked_bytes(dtype, shape);
  const auto metered = std::make_shared<Metered>(allocate(bytes), meter_, bytes);
  return {std::shared_ptr<std::byte>(metered, metered->memory.get()), dtype, shape};
}

Array Device::full(DType dtype, const Dims& shape, float value) {
  Array array = empty(dtype, shape);
  run(kernels::Fill{array.view(), value});
  return array;
}

Array Device::convert(const Array& array, DType dtype) {
  if (array.dtype() == dtype) return array;
  Array converted = empty(dtype, array.shape());
  run(kernels::Copy{array.view(), converted.view()});
  return converted;
}

void Device::write(std::span<const std::byte> from, const Array& to) {
  require_bytes("write", to, from.size());
  copy_in(from, to.view());
}

void Device::read(const Array& from, std::span<std::byte> to) {
  require_bytes("read", from, to.size());
  std::vector<detail::HostCopy> copies{{from.view(), to}};
  std::vector<std::shared_ptr<detail::Readback::State>> served;
  for (const auto& waiting : std::exchange(readbacks_, {})) {
    const auto state = waiting.lock();
    if (state) copies.push_back({served.emplace_back(state)->array.view(), state->bytes});
  }
  ++meter_->usage.reads;
  copy_all_out(copies);
  for (const auto& state : served) state->array = {};
}

void Device::copy_all_out(std::span<const detail::HostCopy> copies) {
  for (const auto& [from, to] : copies) copy_out(from, to);
}

detail::Readback Device::start_read(const Array& from) {
  const auto state = std::make_shared<detail::Readback::State>(
      detail::Readback::State{this, from, std::vector<std::byte>(static_cast<std::size_t>(from.bytes()))});
  if (holds_values()) readbacks_.push_back(state);
  return detail::Readback(state);
}

const std::vector<std::byte>& detail::Readback::bytes() const {
  State& state = *state_;
  if (!state.array || !state.device->holds_values()) return state.bytes;
  std::erase_if(state.device->readbacks_, [this](const auto& other) { return other.lock() == state_; });
  state.device->read(state.array, state.bytes);
  state.array = {};
  return state.bytes;
}

void Device::run(const kernels::Kernel& kernel) {
  if (detail::runs_in_parts(kernel, *this)) return detail::run_parts(kernel, *this);
  ++meter_->usage.kernels;
  count(kernel, meter_->usage);
  if (!timeline_) return execute(kernel);
  const double start = Timeline::now();
  execute(kernel);
  timeline_->spans.push_back({Timeline::Track::kernel, kernel_names[kernel.index()], start, Timeline::now()});
}

DeviceUsage Device::usage() const {
  DeviceUsage now = meter_->usage;
  now.live_bytes = meter_->live_bytes;
  return now;
}

void Device::reset_peak() { meter_->usage.peak_bytes = meter_->live_bytes; }

std::unique_ptr<Device> make_shape_device() { return std::make_unique<detail::ShapeDevice>(); }

}  // namespace tessera
