#pragma once

#include <cstdint>
#include <vector>

namespace tessera {

/// A target that is not scored. Nor is any other negative one, such as PyTorch's -100.
inline constexpr std::int32_t ignored_target = -1;

/// Rows of token ids in host memory, with the id that should follow each.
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

  /// Whether positions attend only within segments.
  bool has_segments() const { return !segments.empty() || contents == Contents::shape_with_segments; }
  /// How many targets are scored.
  std::int64_t counted_targets() const;
  /// A copy of `count` rows from `first_row`. Throws `InputError` unless they all exist.
  TokenBatch slice(std::int64_t first_row, std::int64_t count) const;

  friend bool operator==(const TokenBatch&, const TokenBatch&) = default;
};

}  // namespace tessera
