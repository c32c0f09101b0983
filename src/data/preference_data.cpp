#include "tessera/data/preference_data.hpp"

#include <algorithm>
#include <cmath>

#include "data/mixture.hpp"
#include "data/pair_corpus.hpp"
#include "data/shuffle.hpp"
#include "data/sources.hpp"
#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera {

struct PreferenceData::State {
  void add_source(const std::vector<detail::StoredPair>& more) {
    for (const detail::StoredPair& pair : more) {
      length = std::max<std::int64_t>(length, std::ranges::max(pair.sizes) - 1);
      fingerprint = detail::hash_step(fingerprint, pair.hash);
      pairs.push_back(pair);
    }
    first_pairs.push_back(std::ssize(pairs));
    counts.examples = std::ssize(pairs);
  }

  void mix(const std::optional<detail::Mixture>& turns) {
    mixture = turns;
    for (std::int64_t place = 0; turns && place < 1 << 16; ++place)
      fingerprint = detail::hash_step(fingerprint, first_pairs[turns->at(place).source]);
  }

  TokenBatch gather(std::int64_t first, std::int64_t count,
                    const std::function<std::int64_t(std::int64_t)>& pair_at) const {
    if (first < 0 || count < 0 || count > (std::int64_t{1} << 31) / length || count > INT64_MAX - first)
      detail::refuse(origin, "cannot make a batch of {} pairs from pair {}", count, first);
    TokenBatch batch{.rows = 2 * count, .length = 1, .rows_per_example = 2};
    for (std::int64_t i = 0; i < count; ++i)
      batch.length = std::max<std::int64_t>(batch.length, std::ranges::max(pairs[pair_at(first + i)].sizes) - 1);
    batch.inputs.resize(batch.rows * batch.length);
    batch.targets.resize(batch.inputs.size(), ignored_target);
    for (std::int64_t row = 0; row < batch.rows; ++row) {
      const detail::StoredPair& pair = pairs[pair_at(first + row / 2)];
      std::vector<std::int64_t> own(pair.sizes[row % 2]);
      std::vector<std::uint8_t> marks(own.size());
      ids->read(pair.first + row % 2 * pair.sizes[0], own);
      ids->read_marks(pair.first + row % 2 * pair.sizes[0], marks);
      for (std::int64_t i = 0, at = row * batch.length; i + 1 < std::ssize(own); ++i, ++at) {
        batch.inputs[at] = static_cast<std::int32_t>(own[i]);
        if (marks[i + 1] == 0) batch.targets[at] = static_cast<std::int32_t>(own[i + 1]);
      }
    }
    return batch;
  }

  std::string origin;
  std::shared_ptr<const detail::ScratchIds> ids;
  detail::FindingsStore store;
  DataCounts counts{};
  bool is_text = false;
  std::vector<detail::StoredPair> pairs{};
  std::vector<std::int64_t> first_pairs{0};  // Each source's first pair, and then the total.
  std::optional<detail::Mixture> mixture{};
  std::int64_t length = 0;
  std::uint64_t fingerprint = 0;
};

PreferenceData PreferenceData::open_all(const std::vector<DataSource>& sources, const DataOptions& options) {
  const std::vector<double> weights = detail::weights_of(sources);
  const detail::PairCorpus corpus = detail::read_pair_corpus(detail::file_groups(sources), options);
  const auto state = std::make_shared<State>(State{detail::origin_of(sources[0].files), corpus.ids, corpus.store});
  for (const std::vector<detail::StoredPair>& pairs : corpus.by_source) state->add_source(pairs);
  state->counts.too_long = corpus.too_long;
  state->counts.without_reply = corpus.without_reply;
  state->is_text = corpus.is_text;
  if (weights.size() > 1) state->mix(detail::Mixture(weights));
  return PreferenceData(state);
}

std::int64_t PreferenceData::pairs() const { return std::ssize(state_->pairs); }
std::int64_t PreferenceData::length() const { return state_->length; }
bool PreferenceData::is_text() const { return state_->is_text; }
const DataCounts& PreferenceData::counts() const { return state_->counts; }
std::uint64_t PreferenceData::fingerprint() const { return state_->fingerprint; }

std::pair<PreferenceData, PreferenceData> PreferenceData::split(double share) const {
  const State& whole = *state_;
  if (!(share > 0) || share >= 1)
    detail::refuse(whole.origin, "the share to hold out must lie between 0 and 1, not {}", share);
  const auto training =
      std::make_shared<State>(State{whole.origin, whole.ids, whole.store, whole.counts, whole.is_text});
  const auto validation = std::make_shared<State>(State{whole.origin, whole.ids, whole.store, {}, whole.is_text});
  for (std::size_t source = 0; source + 1 < whole.first_pairs.size(); ++source) {
    const std::int64_t first = whole.first_pairs[source], size = whole.first_pairs[source + 1] - first;
    const std::int64_t held =
        std::min(std::max<std::int64_t>(std::llround(share * static_cast<double>(size)), 1), size - 1);
    std::vector<detail::StoredPair> kept, held_out;
    for (std::int64_t i = 0; i < size; ++i)
      (detail::shuffled(i, size, source) < held ? held_out : kept).push_back(whole.pairs[first + i]);
    training->add_source(kept);
    validation->add_source(held_out);
  }
  if (validation->pairs.empty()) detail::refuse(whole.origin, "is too small to hold out a share of it");
  training->mix(whole.mixture);
  return {PreferenceData(training), PreferenceData(validation)};
}

TokenBatch PreferenceData::batch(std::int64_t first_pair, std::int64_t count) const {
  const std::int64_t remaining = pairs() - std::clamp<std::int64_t>(first_pair, 0, pairs());
  return state_->gather(first_pair, std::min(count, remaining), std::identity());
}

TokenBatch PreferenceData::training_batch(std::int64_t first_pair, std::int64_t count,
                                          std::optional<std::uint64_t> shuffle_seed) const {
  return state_->gather(first_pair, count, [&](std::int64_t place) {
    const auto first_of = [&](std::size_t source) { return state_->first_pairs[source]; };
    return detail::row_in_stream(place, pairs(), state_->mixture, first_of, shuffle_seed);
  });
}

}  // namespace tessera
