#pragma once
// Data sets for DPO: prompts, each with a chosen and a rejected answer. docs/preferences.md describes the files.

#include "tessera/data/token_data.hpp"

namespace tessera {

/// Pairs of answers as token ids. It is cheap to copy, and any number of threads may read at once.
///
/// In a batch, each pair is two sequences: the prompt with the chosen answer, and then with the rejected one. Only the
/// answers are targets. Sequences are padded to the batch's longest, and are not packed.
class PreferenceData {
 public:
  /// Reads the files that `TokenData` reads rows from. Pairs that lack an answer, or that are longer than
  /// `options.length` or else `options.longest_default`, are left out.
  static PreferenceData open_all(const std::vector<DataSource>& sources, const DataOptions& options);

  /// The number of pairs, which is at least 1.
  std::int64_t pairs() const;
  /// The positions of the longest sequence.
  std::int64_t length() const;
  /// Whether any of the ids come from text.
  bool is_text() const;
  /// How many pairs it has, and how many were left out.
  const DataCounts& counts() const;
  /// A hash of the ids and of the sources' weights.
  std::uint64_t fingerprint() const;

  /// The pairs to train on, and a share of each source that is held out. The choice depends only on the counts.
  std::pair<PreferenceData, PreferenceData> split(double share) const;

  /// Up to `count` pairs in order from `first_pair`: fewer at the end.
  TokenBatch batch(std::int64_t first_pair, std::int64_t count) const;
  /// `count` pairs from an endless stream of epochs, as `TokenData::training_batch` orders its rows.
  TokenBatch training_batch(std::int64_t first_pair, std::int64_t count,
                            std::optional<std::uint64_t> shuffle_seed) const;

 private:
  struct State;
  explicit PreferenceData(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tessera
