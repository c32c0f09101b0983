#pragma once
// Text generation: prefill, and then decoding with a KV cache.

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "tessera/generate/sampling.hpp"
#include "tessera/models/language_model.hpp"

namespace tessera {

/// When `generate` stops, and how it chooses tokens.
struct GenerateOptions {
  std::int64_t max_tokens = 64;                  ///< The most new tokens, not counting the prompt.
  double temperature = 0;                        ///< 0 takes the likeliest token.
  std::int64_t top_k = 0;                        ///< As in `Sampling`.
  double top_p = 1;                              ///< As in `Sampling`.
  std::uint64_t seed = 0;                        ///< The seed of the sampling.
  std::vector<std::int32_t> stop_ids{};          ///< Generation ends after one of these.
  std::optional<std::int64_t> context{};         ///< If set, the model sees at most this many of the latest tokens.
  std::function<void(std::int32_t)> on_token{};  ///< Is called with each new token.
};

/// Continues `prompt`, and returns the new tokens. Every rank must call it, and gets the same ones.
///
/// If the model uses a KV cache, a token costs one position's work until the text outgrows `context`. Otherwise each
/// runs the model over all that it sees.
std::vector<std::int32_t> generate(const LanguageModel& model, std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options = {});

}  // namespace tessera
