#include "tessera/runtime/token_batch.hpp"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "runtime/refuse.hpp"

namespace tessera {
namespace {

void check_column_sizes(const TokenBatch& batch) {
  const auto require = [&](std::string_view name, const auto& values, std::int64_t per_row) {
    if (std::ssize(values) != batch.rows * per_row)
      detail::refuse("TokenBatch", "has {} {} for {} rows of {}", values.size(), name, batch.rows, per_row);
  };
  require("inputs", batch.inputs, batch.length);
  if (!batch.targets.empty()) require("targets", batch.targets, batch.length);
  if (!batch.segments.empty()) require("segments", batch.segments, batch.length);
  if (!batch.weights.empty()) require("weights", batch.weights, batch.length);
  if (!batch.positions.empty()) require("positions", batch.positions, batch.length);
  for (const auto& [name, values] : batch.token_values) require(name, values, batch.length);
  for (const auto& [name, values] : batch.row_values) require(name, values, 1);
}

}  // namespace

std::int64_t TokenBatch::counted_targets() const {
  if (contents != Contents::ids) return rows * length;
  return std::ranges::count_if(targets, [](std::int32_t target) { return target >= 0; });
}

void TokenBatch::check() const {
  if (rows < 0 || length < 0) detail::refuse("TokenBatch", "cannot have {} rows of {}", rows, length);
  if (rows_per_example < 1 || rows % rows_per_example != 0)
    detail::refuse("TokenBatch", "{} rows are no whole number of examples of {} rows", rows, rows_per_example);
  if (contents != Contents::ids) return;
  check_column_sizes(*this);
  for (const float weight : weights) {
    if (!std::isfinite(weight) || weight < 0) {
      detail::refuse("TokenBatch",
                     "has the weight {}, and weights must be finite and not negative. Give signed values, such as "
                     "advantages, to your own objective in token_values.",
                     weight);
    }
  }
  for (const std::int32_t position : positions) {
    if (position < 0) detail::refuse("TokenBatch", "has the position {}, and positions start at 0", position);
  }
}

TokenBatch TokenBatch::slice(std::int64_t first_row, std::int64_t count) const {
  if (first_row < 0 || count < 0 || count > rows - first_row) {
    detail::refuse("TokenBatch", "cannot take {} rows from row {} of {}", count, first_row, rows);
  }
  TokenBatch part{.rows = count,
                  .length = length,
                  .contents = contents,
                  .rows_per_example = rows_per_example,
                  .dropout_seed = dropout_seed};
  if (contents != Contents::ids) return part;
  check_column_sizes(*this);
  const auto cut = [&]<class Values>(const Values& values, std::int64_t per_row) {
    if (values.empty()) return Values();
    return Values(values.begin() + first_row * per_row, values.begin() + (first_row + count) * per_row);
  };
  part.inputs = cut(inputs, length);
  part.targets = cut(targets, length);
  part.segments = cut(segments, length);
  part.weights = cut(weights, length);
  part.positions = cut(positions, length);
  for (const auto& [name, values] : token_values) part.token_values[name] = cut(values, length);
  for (const auto& [name, values] : row_values) part.row_values[name] = cut(values, 1);
  return part;
}

}  // namespace tessera
