#include "tessera/runtime/token_batch.hpp"

#include <algorithm>

#include "runtime/refuse.hpp"

namespace tessera {

std::int64_t TokenBatch::counted_targets() const {
  if (contents != Contents::ids) return rows * length;
  return std::ranges::count_if(targets, [](std::int32_t target) { return target >= 0; });
}

TokenBatch TokenBatch::slice(std::int64_t first_row, std::int64_t count) const {
  if (first_row < 0 || count < 0 || count > rows - first_row) {
    detail::refuse("TokenBatch", "cannot take {} rows from row {} of {}", count, first_row, rows);
  }
  if (contents != Contents::ids) return {.rows = count, .length = length, .contents = contents};
  const auto part = [&](const std::vector<std::int32_t>& values, std::string_view name) {
    if (std::ssize(values) != rows * length) {
      detail::refuse("TokenBatch", "has {} {} for {} rows of {}", values.size(), name, rows, length);
    }
    return std::vector(values.begin() + first_row * length, values.begin() + (first_row + count) * length);
  };
  return {count, length, part(inputs, "inputs"), part(targets, "targets"),
          segments.empty() ? segments : part(segments, "segments")};
}

}  // namespace tessera
