#pragma once
// Continuous batching. The prompts in flight share each pass through the weights, and each has its own sequence in the
// KV cache. So nothing is padded, and nothing is copied when a prompt joins or leaves.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "generate/continuation.hpp"

namespace tessera::detail {

/// Whether a sequence's logits are independent of the cache's other sequences. It tries that on a few tokens, since a
/// model that counts positions or keeps a state by itself would otherwise give wrong answers without any error.
bool keeps_sequences_apart(const LanguageModel& model);

class DecodingBatch {
 public:
  explicit DecodingBatch(const LanguageModel& model);

  /// The number of prompts in flight.
  std::int64_t size() const;
  void add(GenerateRequest request);
  /// Prefills the new prompts, decodes a token for every prompt, and lets those go that have ended.
  void step();
  /// The next answer in the order of the requests, if it is ready.
  std::optional<std::vector<std::int32_t>> take_answer();

 private:
  struct Row {
    std::int64_t number;
    Continuation text;
    DecodingCache::Sequence sequence;  ///< `no_sequence` once the text has outgrown its context.
  };
  using Share = std::vector<Row>;

  /// Runs one pass over up to `most` of the rows in each share that are `wanted`. Returns false if there are none.
  bool continue_rows(const std::function<bool(const Row&)>& wanted, std::size_t most);
  void release(Row& row);

  const LanguageModel& model_;
  DecodingCache cache_;
  /// The ranks hold equal shares of a pass's rows. A row stays in its share, because its KV cache is there.
  std::vector<Share> shares_;
  std::map<std::int64_t, std::vector<std::int32_t>> answers_;
  std::int64_t added_ = 0, taken_ = 0;
};

}  // namespace tessera::detail
