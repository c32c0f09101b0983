// Finds a table's header and separator, and makes rows of its records.

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "io/data/row_readers.hpp"
#include "io/data/row_shape.hpp"
#include "io/data/table_record.hpp"
#include "io/data/text_reader.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view table_separators = ",\t;|";
constexpr std::size_t records_searched = 32;

struct TableHeader {
  TableDialect dialect;
  std::vector<std::string> names;
  std::size_t end = 0;                     ///< Where the rows start.
  std::size_t rows = 0, fitting_rows = 0;  ///< Of the first records under it: all, and those with as many cells.
};

std::vector<TableRecord> first_records(std::string_view text, char separator) {
  std::vector<TableRecord> records;
  while (!text.empty() && records.size() < records_searched) {
    TableRecord record = read_table_record(text, {separator, true});
    if (!record.is_valid()) break;
    text.remove_prefix(record.size);
    records.push_back(std::move(record));
  }
  return records;
}

/// Whether the cells could be column names, as opposed to a title or prose. pandas leaves the first one empty.
bool are_names(const std::vector<std::string>& cells) {
  const auto is_name = [](const std::string& cell) {
    return !cell.empty() && cell.size() <= 40 && std::ranges::count(cell, ' ') <= 2 &&
           cell.find_first_of(" 0123456789") != 0 && cell.find_first_of("\n\t!?\"#,;:=(){}<>") == std::string::npos &&
           cell.back() != '.';
  };
  return std::all_of(cells.begin() + (cells.size() > 1 && cells[0].empty() ? 1 : 0), cells.end(), is_name);
}

/// The lines among the first that have the columns of a row.
std::vector<TableHeader> headers_with(std::string_view text, char separator, const Columns& columns) {
  std::vector<TableHeader> headers;
  std::set<std::pair<std::size_t, bool>> rivals;
  std::size_t end = 0;
  for (const TableRecord& record : first_records(text, separator)) {
    const std::vector<std::string> spelled = read_table_record(text.substr(end), {separator}).cells;
    const std::size_t width = record.cells.size();
    const bool has_spaces = spelled.size() > 1 && spelled[1].starts_with(' ');
    end += record.size;
    if (record.is_blank()) {
      rivals.clear();
      continue;
    }
    for (TableHeader& header : headers) {
      ++header.rows;
      header.fitting_rows += header.names.size() == width ? 1 : 0;
    }
    // A cell that says "text" is no header if it stands under a line like its own, as in a column named "type".
    if (has_row_columns(record.cells, columns) && !rivals.contains({width, has_spaces}))
      headers.push_back({{width == 1 ? '\n' : separator, has_spaces}, record.cells, end});
    if (are_names(record.cells)) rivals.emplace(width, has_spaces);
  }
  return headers;
}

/// The first, unless that has one column and is only the title of a wider table.
std::optional<TableHeader> find_table_header(std::string_view text, const Columns& columns) {
  std::vector<TableHeader> headers;
  for (const char separator : table_separators)
    std::ranges::move(headers_with(text, separator, columns), std::back_inserter(headers));
  if (headers.empty()) return std::nullopt;
  return std::ranges::min(headers, {}, [](const TableHeader& header) {
    const bool is_wide_table = header.names.size() > 1 && header.fitting_rows > header.rows / 2;
    return std::pair(!is_wide_table, header.end);
  });
}

/// For a message, what is most likely meant as the header.
std::vector<std::string> likely_names(std::string_view text) {
  std::vector<std::string> best;
  for (const char separator : table_separators) {
    for (const TableRecord& record : first_records(text, separator)) {
      if (record.is_blank()) continue;
      const bool is_header = record.cells.size() > 1 && are_names(record.cells);
      if (best.empty() || (is_header && (record.cells.size() > best.size() || !are_names(best)))) best = record.cells;
      if (is_header) break;
    }
  }
  return best;
}

class TableReader {
 public:
  explicit TableReader(TextReader& reader) : reader_(reader) {}

  void run(const Columns& columns, const TakeRow& take) {
    read_more();
    const std::optional<TableHeader> header = find_table_header(text_, columns);
    if (!header) {
      refuse(reader_.name(), "is read as a table, and needs a header: {}. If it is prose, give --format text",
             missing_columns(likely_names(text_), columns));
    }
    std::set<std::string> seen;
    for (const std::string& name : header->names) {
      if (!name.empty() && !seen.insert(name).second) refuse(reader_.name(), "has two columns named \"{}\"", name);
    }
    for (advance(header->end); at_ < text_.size() || read_more();) {
      const std::string where = fmt::format("{}: line {}", reader_.name(), line_);
      TableRecord record = next_record(header->dialect, where);
      // Files that were joined repeat the header.
      if (record.is_blank() || (record.cells == header->names && record.cells.size() > 1)) continue;
      take(row_of(std::move(record.cells), header->names, where), where);
    }
  }

 private:
  /// Doubles what is unread, so that a long record is scanned only a few times.
  bool read_more() {
    text_.erase(0, std::exchange(at_, 0));
    const std::size_t before = text_.size();
    while (text_.size() <= 2 * before && reader_.append_to(text_)) continue;
    if (text_.size() == before && !reader_.unfinished().empty())
      refuse(reader_.name(), "is not UTF-8 at its end, so the file may be truncated");
    return text_.size() > before;
  }

  void advance(std::size_t size) {
    line_ += std::ranges::count(std::string_view(text_).substr(at_, size), '\n');
    at_ += size;
  }

  TableRecord next_record(TableDialect dialect, const std::string& where) {
    using enum TableRecord::End;
    TableRecord record;
    do {
      record = read_table_record(std::string_view(text_).substr(at_), dialect);
      if (std::cmp_greater(record.size, max_json_bytes))
        refuse(where, "has a row of more than {} bytes, which is the limit; a quote may be left open", max_json_bytes);
    } while ((record.end == no_more_text || record.end == open_quote) && read_more());
    const std::size_t cell = record.cells.size();
    if (record.end == open_quote) refuse(where, "cell {} opens a quote that is never closed", cell);
    if (record.end == stray_quote)
      refuse(where, "cell {} goes on after its closing quote; a quote within quotes is written twice, as \"\"", cell);
    if (record.end == too_many_cells) refuse(where, "has more than {} cells, which is the limit", max_table_columns);
    advance(record.size);
    return record;
  }

  static Json row_of(std::vector<std::string> cells, const std::vector<std::string>& names, const std::string& where) {
    // Spreadsheets add empty columns at the end, so those do not count.
    const auto filled = [](const std::vector<std::string>& all) {
      return static_cast<std::size_t>(all.rend() -
                                      std::find_if_not(all.rbegin(), all.rend(), std::mem_fn(&std::string::empty)));
    };
    if (cells.size() < filled(names) || filled(cells) > filled(names)) {
      refuse(where,
             "the header has {} cells, and this row has {}; a cell with a separator or a line break needs quotes",
             filled(names), cells.size());
    }
    Json row = Json::object();
    for (std::size_t i = 0; i < filled(names); ++i) {
      if (!names[i].empty()) row.add(names[i], cells[i].empty() ? Json() : Json::string(std::move(cells[i])));
    }
    return row;
  }

  TextReader& reader_;
  std::string text_;
  std::size_t at_ = 0;
  std::int64_t line_ = 1;
};

}  // namespace

void read_table_rows(TextReader& reader, const Columns& columns, const TakeRow& take) {
  TableReader(reader).run(columns, take);
}

bool looks_like_table(std::string_view lines, const Columns& columns) {
  if (const std::optional<TableHeader> header = find_table_header(lines, columns)) {
    // In prose, a heading may well be "Text" or "Messages".
    const bool has_texts = lines.starts_with("text\n") || lines.starts_with("\"text\"\n");
    const bool has_lists = lines.substr(header->end).starts_with("\"[");
    if (header->names.size() > 1 ? header->fitting_rows > header->rows / 2 : has_texts || has_lists) return true;
  }
  return std::ranges::any_of(table_separators, [&](char separator) {
    std::vector<TableRecord> records = first_records(lines, separator);
    std::erase_if(records, std::mem_fn(&TableRecord::is_blank));
    const std::vector<std::string> names = read_table_record(lines, {separator}).cells;
    return records.size() >= 3 && names.size() > 1 && are_names(names) &&
           std::ranges::all_of(records, [&](const TableRecord& record) { return record.cells.size() == names.size(); });
  });
}

}  // namespace tessera::detail
