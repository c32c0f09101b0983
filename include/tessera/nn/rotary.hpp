#pragma once
// Rotary position embeddings (RoPE).

#include <cstdint>

#include "tessera/nn/rope_config.hpp"
#include "tessera/tensor/attention.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/decoding_cache.hpp"

namespace tessera {

/// Rotary positions for heads of one width.
class Rotary {
 public:
  /// Rotates the first `width` elements of each head. Throws as `rope_table` does.
  Rotary(Rank& rank, const RopeConfig& config, std::int64_t width, bool interleaved = false)
      : Rotary(rank, rope_table(config, width), interleaved) {}

  /// Tokens are at the options' `positions`. Without any, they count on from those that the KV cache has seen.
  template <Real T, class Spec>
  auto operator()(const ShardedTensor<T, Spec>& x, const AttentionOptions& options = {}) const {
    return rope(x, frequencies_, at_positions(options));
  }

  /// `(*this)(norm(x), options)` for an `RmsNorm` over each head. A GPU does both in one pass.
  template <class Norm, Real T, class Spec>
  auto after(const Norm& norm, const ShardedTensor<T, Spec>& x, const AttentionOptions& options = {}) const {
    return decltype((*this)(norm(x)))(detail::trusted,
                                      detail::rms_norm_and_rope(x.untyped(), norm.factors().untyped(), norm.epsilon(),
                                                                frequencies_.untyped(), at_positions(options)));
  }

 private:
  RopeOptions at_positions(const AttentionOptions& options) const {
    const std::int64_t first = options.cache != nullptr && !options.positions ? options.cache->common_length() : 0;
    return {options_.amplitude, options_.interleaved, first, options.positions};
  }

  Rotary(Rank& rank, const RopeTable& table, bool interleaved)
      : frequencies_(distribute<P<"pairs">>(rank, {std::ssize(table.frequencies)}, table.frequencies)),
        options_{.amplitude = table.amplitude, .interleaved = interleaved} {}

  ShardedTensor<float, P<"pairs">> frequencies_;
  RopeOptions options_;
};

}  // namespace tessera
