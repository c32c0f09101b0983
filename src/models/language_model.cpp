#include "tessera/models/language_model.hpp"

#include <algorithm>
#include <optional>

#include "runtime/refuse.hpp"

namespace tessera {
namespace {

/// `batch` with positions that go on from each row's sequence.
TokenBatch with_continued_positions(TokenBatch batch, const DecodingCache& cache) {
  if (batch.rows != std::ssize(cache.selected())) {
    detail::refuse("continued_logits", "the batch has {} rows, and the cache's `select` was given {}", batch.rows,
                   cache.selected().size());
  }
  for (const DecodingCache::Sequence sequence : cache.selected()) {
    const std::int64_t first = cache.length_of(sequence);
    for (std::int64_t i = 0; i < batch.length; ++i) batch.positions.push_back(static_cast<std::int32_t>(first + i));
  }
  return batch;
}

}  // namespace

ModelOutput LanguageModel::forward(const Batch& /*batch*/) const {
  throw InputError(
      "this model gives no hidden states. Override LanguageModel::forward: objectives need it, and so do batches with "
      "weights, with positions or from local rows.");
}

ModelOutput LanguageModel::infer(const Batch& batch) const {
  const NoGradients untracked(rank());
  return forward(batch);
}

LanguageModel::Scalar LanguageModel::microbatch_loss(const Batch& part, const Objective& objective) const {
  const ModelOutput output = forward(part);
  std::optional<Scalar> total = objective(output);
  if (output.aux_loss()) detail::add_term(total, *output.aux_loss());
  return *total;
}

LanguageModel::Scalar LanguageModel::training_loss(const TokenBatch& part, const TokenBatch& whole) const {
  return summed_loss(part) / static_cast<float>(std::max<std::int64_t>(whole.counted_targets(), 1));
}

LanguageModel::Scalar LanguageModel::run_pipeline(const std::vector<Batch>& /*parts*/, const Objective& /*objective*/,
                                                  const std::function<Scalar(const Batch&)>& /*loss_of*/) const {
  throw LayoutError(Fault::indivisible,
                    "this model has no layers to cut into pipeline stages. Derive it from DecoderBase, or train it "
                    "with Boundary::run.");
}

ShardedTensor<float, Auto> LanguageModel::continued_logits(const TokenBatch& batch, std::int64_t first_position,
                                                           DecodingCache& cache) const {
  if (!uses_cache()) throw InputError("continued_logits: this model does not use a cache. Call logits on whole rows.");
  const NoGradients untracked(rank());
  const bool lacks_positions = !cache.selected().empty() && batch.positions.empty();
  auto result =
      logits_with_cache(lacks_positions ? with_continued_positions(batch, cache) : batch, first_position, cache);
  cache.advance(batch.length);
  return result;
}

ShardedTensor<float, Auto> LanguageModel::logits_with_cache(const TokenBatch& /*batch*/,
                                                            std::int64_t /*first_position*/,
                                                            DecodingCache& /*cache*/) const {
  throw InputError("a model that says it uses a cache must override logits_with_cache");
}

}  // namespace tessera
