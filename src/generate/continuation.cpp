#include "generate/continuation.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "runtime/hash.hpp"
#include "tessera/tensor/create.hpp"

namespace tessera::detail {

Continuation::Continuation(GenerateRequest request)
    : text_(std::move(request.prompt)),
      options_(std::move(request.options)),
      sampling_{options_.temperature, options_.top_k, options_.top_p},
      prompt_length_(std::ssize(text_)),
      context_(options_.context.value_or(std::numeric_limits<std::int64_t>::max())) {
  if (text_.empty()) throw InputError("generate: the prompt is empty, and the model needs one token to continue from");
  sampling_.check();
  if (context_ < 1) throw InputError("generate: the context must hold at least one token");
}

std::int64_t Continuation::expected_length() const {
  return prompt_length_ + std::min(options_.max_tokens, context_ - prompt_length_);
}

std::span<const std::int32_t> Continuation::next_piece(std::int64_t cached) const {
  constexpr std::int64_t longest = 512;  // So that a prompt's activations do not grow with it.
  return std::span(text_).subspan(cached, std::min(length() - cached, longest));
}

void Continuation::choose(std::span<const float> logits) {
  const std::int32_t token = sampling_.choose(logits, uniform_draw(options_.seed, new_tokens()));
  text_.push_back(token);
  if (options_.on_token) options_.on_token(token);
  has_stopped_ = std::ranges::count(options_.stop_ids, token) > 0;
}

void Continuation::choose_without_cache(const LanguageModel& model) {
  const std::int64_t count = std::min(length(), context_);
  choose(to_vector(model.logits(one_row(std::span(text_).last(count)), count - 1)));
}

}  // namespace tessera::detail
