#pragma once
// GEMM and grouped GEMM on the caller's buffers. Each matrix needs a unit stride along its rows or its columns, and
// `out` is float32 or bfloat16. On a GPU the work is queued on the device's stream.

#include <cstdint>
#include <span>
#include <variant>
#include <vector>

#include "tessera/raw/buffer.hpp"

namespace tessera::raw {

/// How `gemm` stores its result.
struct GemmOptions {
  bool accumulate = false;  ///< Adds to what `out` holds.
};

/// `out[m, n] = a[m, k] b[k, n]`, or the same for three stacks of as many matrices.
void gemm(Device& device, const Operand& a, const Operand& b, const Buffer& out, const GemmOptions& options = {});

/// How many consecutive rows each group has. The sizes may be 0, and may add up to fewer rows than there are.
struct GroupSizes {
  std::variant<std::span<const std::int32_t>, ConstBuffer> sizes;  ///< Neither form is owned.

  ///@{
  /// Sizes on the host, whatever the device.
  GroupSizes(std::span<const std::int32_t> on_host) : sizes(on_host) {}
  GroupSizes(const std::vector<std::int32_t>& on_host) : sizes(std::span(on_host)) {}
  ///@}
  ///@{
  /// int32 [groups] on the device. What a GPU finds wrong with them, the device's next `synchronize` throws.
  GroupSizes(const ConstBuffer& on_device) : sizes(on_device) {}
  GroupSizes(const Buffer& on_device) : sizes(ConstBuffer(on_device)) {}
  ///@}
};

/// Multiplies each group's rows of `a[rows, k]` by that group's matrix of `b[groups, k, n]`, into `out[rows, n]`. The
/// rows after the last group become zeros. It is an MoE layer's forward product, and its input gradient.
void grouped_gemm(Device& device, const Operand& a, const Operand& b, const GroupSizes& sizes, const Buffer& out);

/// The weight gradient's form: `out[g]`, of `[groups, m, n]`, is `a[m, rows] b[rows, n]` over the rows of group g
/// alone, and zeros for an empty group. Blocks of scales count from row 0, not from the start of each group.
void grouped_gemm_wgrad(Device& device, const Operand& a, const Operand& b, const GroupSizes& sizes, const Buffer& out);

}  // namespace tessera::raw
