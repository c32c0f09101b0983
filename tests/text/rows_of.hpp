#pragma once

#include <string>
#include <vector>

#include "small_tokenizer.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::test {

inline DataOptions with_tokenizer(std::optional<std::int64_t> length = {}) {
  return {.vocabulary = 708,
          .length = length,
          .text = {small_tokenizer, [] { return ChatFormat(ChatFormat::chatml, "chatml", small_tokenizer()); }}};
}

inline TokenBatch everything(const TokenData& data) { return data.batch(0, data.rows()); }

/// Each row of bytes as its inputs, with a bar between segments, and then its targets.
inline std::vector<std::string> rows_of(const TokenData& data) {
  const TokenBatch all = everything(data);
  std::vector<std::string> rows;
  for (std::int64_t row = 0; row < all.rows; ++row) {
    std::string inputs, targets;
    for (std::int64_t i = row * all.length; i < (row + 1) * all.length; ++i) {
      if (!inputs.empty() && !all.segments.empty() && all.segments[i] != all.segments[i - 1]) inputs += '|';
      inputs += all.inputs[i] == 0 ? '.' : static_cast<char>(all.inputs[i]);
      targets += all.targets[i] < 0 ? '.' : static_cast<char>(all.targets[i]);
    }
    rows.push_back(inputs.append(" ").append(targets));
  }
  return rows;
}

using Rows = std::vector<std::string>;

}  // namespace tessera::test
