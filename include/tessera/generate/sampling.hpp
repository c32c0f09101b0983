#pragma once
// Greedy, temperature, top-k and top-p (nucleus) sampling.

#include <cstdint>
#include <span>

namespace tessera {

/// How a token is chosen from logits. The three apply in this order, as in transformers.
struct Sampling {
  double temperature = 0;  ///< Divides the logits; 0 takes the likeliest token.
  std::int64_t top_k = 0;  ///< Keeps so many of the likeliest tokens; 0 keeps all.
  double top_p = 1;        ///< Keeps the fewest of those whose probabilities reach it, and at least one.

  /// Throws `InputError` for a value out of range.
  void check() const;

  /// The token that `draw`, uniform in [0, 1), selects. Among equal logits the lower id counts as likelier. Throws
  /// `Error` if a logit is NaN or infinite, except that minus infinity rules out its token.
  std::int32_t choose(std::span<const float> logits, double draw) const;
};

}  // namespace tessera
