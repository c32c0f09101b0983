#include "tessera/data/describe.hpp"

#include <fmt/format.h>

#include <cmath>

namespace tessera {
namespace {

std::string count_of(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

std::string describe_contents(const TokenData& data) {
  const DataCounts& counts = data.counts();
  std::string examples = counts.examples > 0 ? count_of(counts.examples, "example") : "";
  if (counts.texts == 0) return examples;
  return (examples.empty() ? "" : examples + " and ") + count_of(counts.texts, "document");
}

// To a user, rows are those of the file, so the word is avoided where there are examples.
std::string describe_rows(const TokenData& data) {
  const std::string contents = describe_contents(data);
  if (contents.empty()) return fmt::format("{} rows of {} tokens", data.rows(), data.length());
  return fmt::format("{} in {} of {} tokens", contents, count_of(data.rows(), "sequence"), data.length());
}

std::string describe_batch(const TokenData& data, std::int64_t rows) {
  if (describe_contents(data).empty()) return fmt::format("{} rows", rows);
  const double each = static_cast<double>(data.counts().examples) / static_cast<double>(data.rows());
  const std::int64_t examples = std::llround(each * static_cast<double>(rows));
  return count_of(rows, "sequence") + (examples > 0 ? fmt::format(" (about {})", count_of(examples, "example")) : "");
}

}  // namespace tessera
