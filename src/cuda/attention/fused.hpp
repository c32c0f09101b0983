#pragma once
// cuDNN's fused attention. Its front end takes minutes to compile, so this header includes nothing of the library's.

#include <cuda_runtime_api.h>

#include <compare>
#include <cstdint>
#include <memory>
#include <string>

namespace tessera::detail::cuda {

/// Causal attention on bfloat16 [batch, positions, heads, width], in which the last query sees just all `keys`.
struct FusedShape {
  std::int64_t batch, queries, keys;
  std::int64_t key_room;  ///< Positions in each row of the keys, the values and their gradients.
  std::int64_t heads, kv_heads, width, v_width;
  float scale;
  bool backward;
  std::int64_t head_parts = 1;  ///< The arrays have so many times these heads. If it is not 1, the batch is.

  friend auto operator<=>(const FusedShape&, const FusedShape&) = default;
};

/// They start at multiples of 16 bytes. The last four are for the backward pass.
struct FusedArrays {
  void *q, *k, *v, *out;
  void* log_sum_exp;  ///< float32 [batch, heads, queries]
  void *grad = nullptr, *dq = nullptr, *dk = nullptr, *dv = nullptr;
};

struct FusedPlan {
  std::int64_t workspace_bytes = 0;
  std::string refusal{};  ///< Why cuDNN cannot run the shape, or empty if it can.
};

class FusedAttention {
 public:
  virtual ~FusedAttention() = default;

  virtual FusedPlan prepare(const FusedShape& shape) = 0;
  /// For a shape that has just been prepared.
  virtual void start(const FusedShape& shape, const FusedArrays& arrays, void* workspace) = 0;
};

/// If the build or the machine has no cuDNN, the result refuses every shape.
std::unique_ptr<FusedAttention> make_fused_attention(cudaStream_t stream, bool unordered_sums);

}  // namespace tessera::detail::cuda
