#pragma once
// A low-rank adapter (LoRA) on a frozen parameter W, which then acts as W + scale B A.

#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "tessera/parameter/parameter.hpp"

namespace tessera::detail {

/// The dimension that the two factors share. No mesh axis splits it.
inline constexpr Name lora_rank{"lora_rank"};

/// What defines the adapter of one module, apart from its values. A module of PEFT's may be several parameters.
struct AdapterSpec {
  std::string module;  ///< As an adapter's file names it. See `AdapterSite::name`.
  std::int64_t rank = 0;
  double alpha = 0;
  bool rank_stabilized = false;
  double dropout = 0;

  double scale() const {
    const auto divisor = static_cast<double>(rank);
    return alpha / (rank_stabilized ? std::sqrt(divisor) : divisor);
  }
  friend bool operator==(const AdapterSpec&, const AdapterSpec&) = default;
};

struct Adapter {
  AnyParameter a;  ///< Any experts, `lora_rank`, and W's columns. The parameters of one module share it.
  AnyParameter b;  ///< Any experts, W's rows, and `lora_rank`.
  AdapterSpec spec;
};

/// `q_proj.weight` without its last part. Any other path stays as it is.
std::string module_path(std::string_view weight);
/// Such as `q_proj.lora_A.weight`, for the factor 'A' of `q_proj.weight`.
std::string factor_path(std::string_view weight, char factor);

/// How a factor is used when its weight is used in `in_use`: split alike, and shared over the weight's other axes.
Layout factor_layout(const AnyParameter& factor, const Layout& in_use);

/// scale B A in float32, for operations that need the whole matrix. The factors get gradients through it.
Value update_of(const Adapter& adapter, const Layout& layout);
/// `weights` plus that.
Value with_update(const Adapter& adapter, const Value& weights);

}  // namespace tessera::detail
