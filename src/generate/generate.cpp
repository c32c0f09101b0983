#include "tessera/generate/generate.hpp"

#include <algorithm>
#include <utility>

#include "generate/continuation.hpp"
#include "generate/decoding_batch.hpp"
#include "runtime/refuse.hpp"
#include "tessera/tensor/create.hpp"
#include "tessera/tensor/gradient.hpp"

namespace tessera {

std::vector<std::int32_t> generate(const LanguageModel& model, std::vector<std::int32_t> prompt,
                                   const GenerateOptions& options) {
  detail::Continuation text({std::move(prompt), options});
  const NoGradients untracked(model.rank());
  DecodingCache cache(text.expected_length());
  while (!text.has_ended()) {
    if (!model.uses_cache() || !text.fits_context()) {
      text.choose_without_cache(model);
      continue;
    }
    const TokenBatch piece = detail::one_row(text.next_piece(cache.length()));
    const auto logits = model.continued_logits(piece, piece.length - 1, cache);
    if (cache.length() == text.length()) text.choose(to_vector(logits));
  }
  return text.answer();
}

std::vector<std::vector<std::int32_t>> generate_batch(const LanguageModel& model,
                                                      const std::vector<std::vector<std::int32_t>>& prompts,
                                                      const GenerateOptions& options, std::int64_t batch) {
  if (options.on_token)
    detail::refuse("generate_batch", "on_token cannot tell the prompts apart. Give each its own in generate_stream.");
  if (const auto empty = std::ranges::find(prompts, std::vector<std::int32_t>()); empty != prompts.end())
    detail::refuse("generate_batch", "prompt {} is empty, and the model needs one token to continue from",
                   empty - prompts.begin());

  std::size_t started = 0;
  const auto next_request = [&]() -> std::optional<GenerateRequest> {
    if (started == prompts.size()) return std::nullopt;
    GenerateRequest request{prompts[started], options};
    request.options.seed += started++;
    return request;
  };
  std::vector<std::vector<std::int32_t>> answers;
  const auto keep = [&](std::vector<std::int32_t> answer) { answers.push_back(std::move(answer)); };
  generate_stream(model, next_request, keep, std::min(batch, std::max<std::int64_t>(std::ssize(prompts), 1)));
  return answers;
}

void generate_stream(const LanguageModel& model, const std::function<std::optional<GenerateRequest>()>& next_request,
                     const std::function<void(std::vector<std::int32_t>)>& on_answer, std::int64_t batch) {
  if (batch < 1) detail::refuse("generate", "a batch needs at least one prompt, not {}", batch);
  const NoGradients untracked(model.rank());
  if (batch == 1 || !detail::keeps_sequences_apart(model)) {
    while (std::optional<GenerateRequest> request = next_request())
      on_answer(generate(model, std::move(request->prompt), request->options));
    return;
  }
  detail::DecodingBatch rows(model);
  for (bool has_more = true; has_more || rows.size() > 0;) {
    while (has_more && rows.size() < batch) {
      std::optional<GenerateRequest> request = next_request();
      has_more = request.has_value();
      if (request) rows.add(*std::move(request));
    }
    rows.step();
    while (std::optional<std::vector<std::int32_t>> answer = rows.take_answer()) on_answer(*std::move(answer));
  }
}

}  // namespace tessera
