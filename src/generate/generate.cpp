#include "tessera/generate/generate.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "runtime/hash.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {
namespace {

/// A prompt enters the cache in pieces, so that its activations do not grow with it.
constexpr std::int64_t prompt_piece = 512;

TokenBatch one_row(std::span<const std::int32_t> ids) {
  return {.rows = 1, .length = std::ssize(ids), .inputs = {ids.begin(), ids.end()}};
}

/// The logits after `text`, of which the cache has seen some but not all.
std::vector<float> logits_after(const LanguageModel& model, std::span<const std::int32_t> text, DecodingCache& cache) {
  while (true) {
    const std::int64_t count = std::min(std::ssize(text) - cache.length(), prompt_piece);
    const auto logits = model.continued_logits(one_row(text.subspan(cache.length(), count)), count - 1, cache);
    if (cache.length() == std::ssize(text)) return to_vector(logits);
  }
}

/// The same from at most `context` of its latest tokens, which are all run again.
std::vector<float> logits_after(const LanguageModel& model, std::span<const std::int32_t> text, std::int64_t context) {
  const std::int64_t count = std::min(std::ssize(text), context);
  return to_vector(model.logits(one_row(text.last(count)), count - 1));
}

}  // namespace

std::vector<std::int32_t> generate(const LanguageModel& model, std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  if (prompt.empty()) throw InputError("generate: the prompt is empty, and the model needs one token to continue from");
  const Sampling sampling{options.temperature, options.top_k, options.top_p};
  sampling.check();
  const std::int64_t context = options.context.value_or(std::numeric_limits<std::int64_t>::max());
  if (context < 1) throw InputError("generate: the context must hold at least one token");

  const NoGradients untracked(model.rank());
  const std::int64_t prompt_length = std::ssize(prompt);
  std::vector<std::int32_t> text = std::move(prompt);
  DecodingCache cache(prompt_length + std::min(options.max_tokens, context - prompt_length));
  for (std::int64_t count = 0; count < options.max_tokens; ++count) {
    // Dropping the oldest token changes what every later one computes, so a full window has nothing to reuse.
    const std::vector<float> logits = model.uses_cache() && std::ssize(text) <= context
                                          ? logits_after(model, text, cache)
                                          : logits_after(model, text, context);
    text.push_back(sampling.choose(logits, detail::uniform_draw(options.seed, count)));
    if (options.on_token) options.on_token(text.back());
    if (std::ranges::count(options.stop_ids, text.back()) > 0) break;
  }
  return {text.begin() + prompt_length, text.end()};
}

}  // namespace tessera
