#include "tessera/data/describe.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/count_of.hpp"

namespace tessera {

using detail::count_of;

std::string describe_contents(const TokenData& data) {
  const DataCounts& counts = data.counts();
  std::string examples = counts.examples > 0 ? count_of(counts.examples, "example") : "";
  if (counts.texts == 0) return examples;
  return (examples.empty() ? "" : examples + " and ") + count_of(counts.texts, "document");
}

std::string describe_rows(const TokenData& data) {
  const std::string contents = describe_contents(data);
  if (contents.empty()) return fmt::format("{} of {} tokens", count_of(data.rows(), "sequence"), data.length());
  return fmt::format("{} in {} of {} tokens", contents, count_of(data.rows(), "sequence"), data.length());
}

std::string describe_batch(const TokenData& data, std::int64_t rows) {
  const double each = static_cast<double>(data.counts().examples) / static_cast<double>(data.rows());
  const std::int64_t examples = std::llround(each * static_cast<double>(rows));
  return count_of(rows, "sequence") + (examples > 0 ? fmt::format(" (about {})", count_of(examples, "example")) : "");
}

}  // namespace tessera
