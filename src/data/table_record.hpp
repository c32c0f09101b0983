#pragma once
// One record of CSV or TSV, quoted as RFC 4180 says. No library for that is in both Debian and conda-forge.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::detail {

inline constexpr std::size_t max_table_columns = 16384;

struct TableDialect {
  char separator = ',';       ///< A line feed, if there is only one column.
  bool skips_spaces = false;  ///< After a separator, as in "a, b".
};

struct TableRecord {
  enum class End : std::uint8_t { line_feed, no_more_text, open_quote, stray_quote, too_many_cells };

  std::vector<std::string> cells;
  std::size_t size = 0;  ///< The bytes that were read, with the line feed.
  End end = End::no_more_text;

  bool is_valid() const { return end == End::line_feed || end == End::no_more_text; }
  bool is_blank() const;
};

/// The record with which `text` starts. Its lines end with LF.
TableRecord read_table_record(std::string_view text, TableDialect dialect);

}  // namespace tessera::detail
