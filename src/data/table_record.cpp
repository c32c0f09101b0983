#include "data/table_record.hpp"

#include <algorithm>

#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

/// Appends the contents of the quotes that open at `at`. Returns the place after them, or `npos` if they stay open.
std::size_t unquote_cell(std::string_view text, std::size_t at, std::string& cell) {
  for (std::size_t quote = 0; (quote = text.find('"', ++at)) != std::string_view::npos; cell += '"') {
    cell += text.substr(at, quote - at);
    at = quote + 1;
    if (!text.substr(at).starts_with('"')) return at;
  }
  return std::string_view::npos;
}

}  // namespace

bool TableRecord::is_blank() const {
  return std::ranges::all_of(cells, [](const std::string& cell) { return cell.find_first_not_of(" \t") == cell.npos; });
}

TableRecord read_table_record(std::string_view text, TableDialect dialect) {
  using enum TableRecord::End;
  const auto ends_cell = [&](std::size_t at) {
    return at == text.size() || text[at] == dialect.separator || text[at] == '\n';
  };
  TableRecord record;
  const auto ended = [&](TableRecord::End how, std::size_t size) {
    record.end = how;
    record.size = size;
    return std::move(record);
  };
  // Files that were joined have a byte order mark before each part.
  for (std::size_t at = text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0;; ++at) {
    if (record.cells.size() == max_table_columns) return ended(too_many_cells, at);
    if (dialect.skips_spaces && !record.cells.empty()) at = std::min(text.find_first_not_of(' ', at), text.size());
    std::string& cell = record.cells.emplace_back();
    const std::size_t first = at;
    bool is_quoted = text.substr(at).starts_with('"');
    if (is_quoted) {
      at = unquote_cell(text, at, cell);
      if (at == std::string_view::npos) return ended(open_quote, text.size());
      is_quoted = ends_cell(at);
      // TSV is often written without quoting, and no writer that quotes would give `"Yes," he said`.
      if (!is_quoted && (dialect.separator != '\t' || cell.find_first_of("\t\n") != std::string::npos))
        return ended(stray_quote, at);
    }
    while (!ends_cell(at)) ++at;
    if (!is_quoted) cell = text.substr(first, at - first);
    if (at == text.size()) return ended(no_more_text, at);
    if (text[at] == '\n') return ended(line_feed, at + 1);
  }
}

}  // namespace tessera::detail
