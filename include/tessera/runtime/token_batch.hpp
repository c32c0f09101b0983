#pragma once

#include <cstdint>
#include <vector>

namespace tessera {

/// A target that is not scored. Nor is any other negative one, such as PyTorch's -100.
inline constexpr std::int32_t ignored_target = -1;

/// Rows of token ids in host memory, with the id that should follow each.
struct TokenBatch {
  std::int64_t rows = 0;                 ///< Sequences.
  std::int64_t length = 0;               ///< Positions in each.
  std::vector<std::int32_t> inputs{};    ///< [rows, length]
  std::vector<std::int32_t> targets{};   ///< [rows, length]; may hold `ignored_target`.
  std::vector<std::int32_t> segments{};  ///< Empty, or [rows, length]: positions attend only within equal ids.

  /// How many targets are scored.
  std::int64_t counted_targets() const;
  /// A copy of `count` rows from `first_row`. Throws `InputError` unless they all exist.
  TokenBatch slice(std::int64_t first_row, std::int64_t count) const;

  /// Equal if every member is.
  friend bool operator==(const TokenBatch&, const TokenBatch&) = default;
};

}  // namespace tessera
