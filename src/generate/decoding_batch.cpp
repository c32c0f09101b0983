#include "generate/decoding_batch.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "tessera/tensor/create.hpp"

namespace tessera::detail {
namespace {

using Sequence = DecodingCache::Sequence;
constexpr Sequence no_sequence = DecodingCache::no_sequence;

std::int64_t share_count(const LanguageModel& model) { return model.rank().mesh().size_of(model.batch_axes().value()); }

}  // namespace

bool keeps_sequences_apart(const LanguageModel& model) {
  if (!model.uses_cache() || !model.batch_axes()) return false;
  const std::int64_t rows = share_count(model);
  const auto pass = [&](DecodingCache& cache, Sequence sequence, std::int64_t token, bool beside_longer = false) {
    std::vector selected(rows, no_sequence);
    selected[0] = sequence;
    cache.select(selected);
    if (beside_longer) cache.overstate_length();
    return model.continued_logits({rows, 1, std::vector(rows, static_cast<std::int32_t>(token))}, 0, cache);
  };
  // Both runs have the same shapes, so they give the same bits unless something leaks between the sequences.
  DecodingCache shared, alone;
  const Sequence other = shared.add_sequence(2), among = shared.add_sequence(2), only = alone.add_sequence(2);
  const std::int64_t vocabulary = pass(shared, other, 0).shape()[2].size;
  pass(shared, among, vocabulary / 2);
  pass(shared, other, vocabulary / 4);
  const std::vector<float> found = to_vector(pass(shared, among, vocabulary / 3, /*beside_longer=*/true));
  pass(alone, only, vocabulary / 2);
  return to_vector(pass(alone, only, vocabulary / 3)) == found;
}

DecodingBatch::DecodingBatch(const LanguageModel& model) : model_(model), shares_(share_count(model)) {}

std::int64_t DecodingBatch::size() const { return added_ - taken_ - std::ssize(answers_); }

void DecodingBatch::add(GenerateRequest request) {
  Continuation text(std::move(request));
  const Sequence sequence = cache_.add_sequence(text.expected_length());
  Share& emptiest = *std::ranges::min_element(shares_, {}, [](const Share& share) { return share.size(); });
  emptiest.push_back({added_++, std::move(text), sequence});
}

void DecodingBatch::step() {
  const auto decodes = [](const Row& row) { return !row.text.has_ended() && row.text.fits_context(); };
  const auto prefills = [&](const Row& row) {
    return decodes(row) && row.text.length() - cache_.length_of(row.sequence) > 1;
  };
  // A prompt's own tokens share the weights already, and other prompts beside it would only cut it into short pieces.
  while (continue_rows(prefills, 1)) continue;
  continue_rows(decodes, std::numeric_limits<std::size_t>::max());

  for (Share& share : shares_) {
    for (Row& row : share) {
      if (!decodes(row)) release(row);
      if (!row.text.has_ended() && !row.text.fits_context()) row.text.choose_without_cache(model_);
      if (row.text.has_ended()) answers_.emplace(row.number, row.text.answer());
    }
    std::erase_if(share, [](const Row& row) { return row.text.has_ended(); });
  }
}

bool DecodingBatch::continue_rows(const std::function<bool(const Row&)>& wanted, std::size_t most) {
  std::vector<std::vector<Row*>> chosen(shares_.size());
  std::size_t share_rows = 0, length = std::numeric_limits<std::size_t>::max();
  for (std::size_t share = 0; share < shares_.size(); ++share) {
    for (Row& row : shares_[share]) {
      if (chosen[share].size() == most || !wanted(row)) continue;
      chosen[share].push_back(&row);
      length = std::min(length, row.text.next_piece(cache_.length_of(row.sequence)).size());
    }
    share_rows = std::max(share_rows, chosen[share].size());
  }
  if (share_rows == 0) return false;

  std::vector<Row*> rows;
  for (std::vector<Row*>& share : chosen) {
    share.resize(share_rows, nullptr);
    rows.insert(rows.end(), share.begin(), share.end());
  }
  std::vector<Sequence> sequences(rows.size(), no_sequence);
  TokenBatch batch{std::ssize(rows), static_cast<std::int64_t>(length),
                   std::vector<std::int32_t>(rows.size() * length)};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == nullptr) continue;
    sequences[i] = rows[i]->sequence;
    std::ranges::copy(rows[i]->text.next_piece(cache_.length_of(sequences[i])).first(length),
                      &batch.inputs[i * length]);
  }
  cache_.select(std::move(sequences));
  const auto last_logits = model_.continued_logits(batch, batch.length - 1, cache_);

  std::vector<float> logits;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == nullptr || cache_.length_of(rows[i]->sequence) < rows[i]->text.length()) continue;
    if (logits.empty()) logits = to_vector(last_logits);
    const std::size_t vocabulary = logits.size() / rows.size();
    rows[i]->text.choose(std::span(logits).subspan(i * vocabulary, vocabulary));
  }
  return true;
}

void DecodingBatch::release(Row& row) {
  if (row.sequence != no_sequence) cache_.remove_sequence(std::exchange(row.sequence, no_sequence));
}

std::optional<std::vector<std::int32_t>> DecodingBatch::take_answer() {
  auto ready = answers_.extract(taken_);
  if (ready.empty()) return std::nullopt;
  ++taken_;
  return std::move(ready.mapped());
}

}  // namespace tessera::detail
