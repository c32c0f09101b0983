#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tessera {

/// A target that is not scored. Nor is any other negative one, such as PyTorch's -100.
inline constexpr std::int32_t ignored_target = -1;

/// Rows of token ids in host memory, with the id that should follow each. A `Batch` places them on a mesh.
struct TokenBatch {
  /// A plan needs only a batch's shape, and millions of ids would take most of its time.
  enum class Contents : std::uint8_t {
    ids,                  ///< The vectors are filled.
    shape,                ///< Only `rows` and `length` are set, and every target counts.
    shape_with_segments,  ///< As `shape`, for rows that are divided into segments.
  };

  std::int64_t rows = 0;                 ///< Sequences.
  std::int64_t length = 0;               ///< Positions in each.
  std::vector<std::int32_t> inputs{};    ///< [rows, length]
  std::vector<std::int32_t> targets{};   ///< [rows, length]; may hold `ignored_target`.
  std::vector<std::int32_t> segments{};  ///< Empty, or [rows, length]: positions attend only within equal ids.
  Contents contents = Contents::ids;     ///< Anything else leaves the vectors empty, and runs only in a plan.
  /// Empty, or [rows, length]: how much each target counts in the loss. They are finite and not negative.
  std::vector<float> weights{};
  /// Empty, or [rows, length]: each token's position, where that is not its index in the row.
  std::vector<std::int32_t> positions{};
  /// Named [rows, length] columns for an objective of your own, such as a reference model's log-probabilities.
  std::map<std::string, std::vector<float>> token_values{};
  /// Named columns with one value for each row, such as rewards.
  std::map<std::string, std::vector<float>> row_values{};
  /// So many consecutive rows stay in one microbatch: 2 for pairs of a chosen and a rejected answer.
  std::int64_t rows_per_example = 1;
  /// Turns on a model's dropout in training passes over these rows. Give each step another, the same on every rank.
  std::optional<std::uint64_t> dropout_seed{};

  /// Whether positions attend only within segments.
  bool has_segments() const { return !segments.empty() || contents == Contents::shape_with_segments; }
  /// How many targets are scored.
  std::int64_t counted_targets() const;
  /// Throws `InputError` if a column has the wrong size, or a weight or a position is impossible.
  void check() const;
  /// A copy of `count` rows from `first_row`. Throws `InputError` unless they all exist.
  TokenBatch slice(std::int64_t first_row, std::int64_t count) const;

  friend bool operator==(const TokenBatch&, const TokenBatch&) = default;
};

}  // namespace tessera
