#pragma once
// MoE dispatch and combine on the caller's buffers. Every rank of the experts' group makes the same calls in the same
// order. Any strides will do, but a buffer that is not contiguous goes through a scratch copy.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tessera/raw/buffer.hpp"
#include "tessera/runtime/rank.hpp"

namespace tessera {
namespace detail {
class Route;
}

namespace raw {

/// Where each of a rank's tokens goes, and how many rows the rank receives. It serves any number of calls.
class DispatchPlan {
 public:
  /// `choices`, int32 [tokens, k], lists the experts of each of this rank's tokens; ranks may differ in their number of
  /// tokens. The ranks along `axes` hold equal runs of the `experts` experts, in order. It waits for their counts.
  DispatchPlan(Rank& rank, const ConstBuffer& choices, std::int64_t experts, const Axes& axes = {"expert"});

  /// How many rows `dispatch` gives this rank.
  std::int64_t rows() const { return rows_; }
  /// The rows of each of this rank's experts, as `grouped_gemm` takes them.
  const std::vector<std::int32_t>& group_sizes() const { return group_sizes_; }

  /// Internal: where each row goes.
  const std::shared_ptr<detail::Route>& route() const { return route_; }

 private:
  std::shared_ptr<detail::Route> route_;
  std::int64_t rows_ = 0;
  std::vector<std::int32_t> group_sizes_;
};

/// Rows on their way. The call's buffers must stay as they are until `wait` returns; if it throws or is never called,
/// until the rank has ended.
class [[nodiscard]] InFlight {
 public:
  /// Internal: the functions that start an exchange return one.
  explicit InFlight(std::function<void()> finish) : finish_(std::move(finish)) {}

  /// Completes the output. On a GPU the stream waits and the host goes on. A second call does nothing.
  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

/// Sends each of `tokens[tokens, width]` to its k experts. The first `plan.rows()` of `rows` get what arrives, ordered
/// by expert, then sender, then token; any others stay as they are. Elements of any type travel unchanged, so codes
/// and their scales take a call each.
///
/// With `weights`, float32 [tokens, k], each float32 or bfloat16 row is multiplied by its weight. That is the gradient
/// of `combine` for its rows.
void dispatch(const DispatchPlan& plan, const ConstBuffer& tokens, const Buffer& rows,
              const std::optional<ConstBuffer>& weights = {});

/// Returns the first `plan.rows()` of `rows` to their tokens, and writes each token's sum to `tokens[tokens, width]`.
/// Each term is multiplied by its weight if there are `weights`. Without them this is the gradient of `dispatch`.
void combine(const DispatchPlan& plan, const ConstBuffer& rows, const Buffer& tokens,
             const std::optional<ConstBuffer>& weights = {});

///@{
/// The same without waiting, so that other work can overlap the transfer.
InFlight start_dispatch(const DispatchPlan& plan, const ConstBuffer& tokens, const Buffer& rows,
                        const std::optional<ConstBuffer>& weights = {});
InFlight start_combine(const DispatchPlan& plan, const ConstBuffer& rows, const Buffer& tokens,
                       const std::optional<ConstBuffer>& weights = {});
///@}

/// The gradient of `combine` for its weights: `out[t, j]`, float32, is the dot product of `tokens_gradient[t]` and the
/// row of token t's j-th expert. The rows travel once more for it.
void combine_wgrad(const DispatchPlan& plan, const ConstBuffer& rows, const ConstBuffer& tokens_gradient,
                   const Buffer& out);

}  // namespace raw
}  // namespace tessera
