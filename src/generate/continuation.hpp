#pragma once
// One prompt on its way to an answer: its text so far, the choice of each token, and when it ends.

#include <span>
#include <vector>

#include "tessera/generate/generate.hpp"

namespace tessera::detail {

class Continuation {
 public:
  /// Throws `InputError` for an empty prompt, and for options out of range.
  explicit Continuation(GenerateRequest request);

  bool has_ended() const { return has_stopped_ || new_tokens() >= options_.max_tokens; }
  std::vector<std::int32_t> answer() const { return {text_.begin() + prompt_length_, text_.end()}; }

  /// Dropping the oldest token changes what every later one computes, so a KV cache is of use only while this holds.
  bool fits_context() const { return length() <= context_; }
  /// The number of tokens so far, with the prompt's.
  std::int64_t length() const { return std::ssize(text_); }
  /// The most positions that a KV cache will see.
  std::int64_t expected_length() const;
  /// The tokens that follow the first `cached`, or as many of them as one pass should take.
  std::span<const std::int32_t> next_piece(std::int64_t cached) const;

  /// Adds the token that `logits` lead to.
  void choose(std::span<const float> logits);
  /// Adds a token by running `model` over all that is within the context.
  void choose_without_cache(const LanguageModel& model);

 private:
  std::int64_t new_tokens() const { return length() - prompt_length_; }

  std::vector<std::int32_t> text_;
  GenerateOptions options_;
  Sampling sampling_;
  std::int64_t prompt_length_, context_;
  bool has_stopped_ = false;
};

inline TokenBatch one_row(std::span<const std::int32_t> ids) {
  return {.rows = 1, .length = std::ssize(ids), .inputs = {ids.begin(), ids.end()}};
}

}  // namespace tessera::detail
