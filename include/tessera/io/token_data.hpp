#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "tessera/io/media_marks.hpp"
#include "tessera/runtime/token_batch.hpp"

namespace tessera {

/// How ids become rows.
struct DataOptions {
  /// Every id must lie below it.
  std::int64_t vocabulary = 0;
  /// Positions in a row. Data that is stored in rows must agree.
  std::optional<std::int64_t> length{};
  /// Stands in for an absent `length`, unless the data is shorter or is stored in rows.
  std::int64_t default_length = 256;
  /// If set, batches carry segments. A new one starts after each such id, whose own target is ignored.
  std::optional<std::int32_t> document_end{};
  /// Of synthetic ids.
  std::uint64_t seed = 0;
  /// If set, stored ids that hold the place of an image or a video are refused.
  std::optional<MediaMarks> media{};
};

/// A data set, as rows of equal length. Copies share it, and any number of threads may read at once.
///
/// A flat sequence is cut into windows of `length + 1` ids that overlap by one, and the last is padded with ignored
/// targets, so every id but the first is a target exactly once.
class TokenData {
 public:
  /// Maps a `.npy` file of ids, flat or `[rows, length + 1]`, or UTF-8 text, whose bytes are the ids. Checks every id.
  static TokenData open(const std::filesystem::path& path, const DataOptions& options);
  /// 1024 rows of uniformly random ids, which depend on the options alone.
  static TokenData synthetic(const DataOptions& options);
  /// A flat sequence that is already in memory. Checks every id.
  static TokenData from_ids(std::vector<std::int32_t> ids, const DataOptions& options);

  /// Whether the ids are the bytes of a text.
  bool is_text() const;
  /// At least one.
  std::int64_t rows() const;
  /// Positions in each row.
  std::int64_t length() const;
  /// A hash of the ids and of how they become rows, but not of how or where they are stored.
  std::uint64_t fingerprint() const;

  /// Up to `count` rows in order from `first_row`: fewer at the end.
  TokenBatch batch(std::int64_t first_row, std::int64_t count) const;
  /// `count` rows from `first_row` of an endless stream of epochs. With a seed each epoch has an order of its own,
  /// which depends on nothing but the seed, the epoch and `rows()`.
  TokenBatch training_batch(std::int64_t first_row, std::int64_t count,
                            std::optional<std::uint64_t> shuffle_seed) const;

 private:
  struct State;
  explicit TokenData(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace tessera
