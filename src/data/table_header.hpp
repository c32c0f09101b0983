#pragma once
// Finds a table's header and separator in its first lines, and tells tables from prose.

#include <optional>

#include "data/table_record.hpp"

namespace tessera {
struct Columns;
}

namespace tessera::detail {

struct TableHeader {
  TableDialect dialect;
  std::vector<std::string> names;
  std::size_t end = 0;                     ///< Where the rows start.
  std::size_t rows = 0, fitting_rows = 0;  ///< Sampled records below it: all, and those with as many cells.
};

/// The first line that has the columns of a row and is no row itself, unless it is only the title of a wider table.
std::optional<TableHeader> find_table_header(std::string_view text, const Columns& columns);

/// The error message for a table in which no header is found.
std::string missing_header(std::string_view text, const Columns& columns);

/// Whether a text that starts with these whole lines is a table with a header, whatever its columns are.
bool looks_like_table(std::string_view lines, const Columns& columns);

}  // namespace tessera::detail
