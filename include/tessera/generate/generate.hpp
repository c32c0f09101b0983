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

/// How many prompts are decoded together unless the caller says otherwise.
inline constexpr std::int64_t default_generate_batch = 16;

/// Continues each of `prompts`, and returns their new tokens in the same order. Every rank must call it.
///
/// Prompt `i` gets the tokens that `generate` gives it with the seed `options.seed + i`, unless rounding decides
/// between two. `options.on_token` could not tell the prompts apart, and must be empty. At most `batch` prompts are
/// decoded together.
std::vector<std::vector<std::int32_t>> generate_batch(const LanguageModel& model,
                                                      const std::vector<std::vector<std::int32_t>>& prompts,
                                                      const GenerateOptions& options = {},
                                                      std::int64_t batch = default_generate_batch);

/// The arguments of one call of `generate`.
struct GenerateRequest {
  std::vector<std::int32_t> prompt;  ///< It has at least one token.
  GenerateOptions options{};         ///< They hold for this prompt alone.
};

/// Continuous batching. It answers requests until `next_request` has none, and hands over the answers in order.
///
/// At most `batch` prompts are decoded together. One that ends frees its KV cache, and the next takes its place. Every
/// rank must call it with the same requests, and gets the same answers.
///
/// A model runs one prompt at a time if it has no KV cache or no `batch_axes`, if it keeps a state of its own in the
/// cache, or if it counts positions from `Pass::first_position` although the batch has them.
void generate_stream(const LanguageModel& model, const std::function<std::optional<GenerateRequest>()>& next_request,
                     const std::function<void(std::vector<std::int32_t>)>& on_answer,
                     std::int64_t batch = default_generate_batch);

}  // namespace tessera
