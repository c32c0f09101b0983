#include "data/table_header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "data/row_shape.hpp"
#include "runtime/letter_case.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view table_separators = ",\t;|";
constexpr std::size_t records_searched = 32;
/// How many lines may stand above a header whose names are unknown.
constexpr std::size_t max_title_lines = 4;

struct TableLine : TableRecord {
  std::size_t rest = 0;     ///< Where the next one starts.
  bool has_spaces = false;  ///< Whether a space follows its first separator.
  bool follows_blank = false;

  std::size_t filled() const { return cells.size() - std::ranges::count(cells, ""); }
};

/// The first lines of `text`, without the blank ones.
std::vector<TableLine> first_lines(std::string_view text, char separator) {
  std::vector<TableLine> lines;
  bool follows_blank = false;
  for (std::size_t at = 0, count = 0; at < text.size() && count < records_searched; ++count) {
    TableRecord record = read_table_record(text.substr(at), {separator, true});
    if (!record.is_valid()) break;
    const std::vector<std::string> spelled = read_table_record(text.substr(at), {separator}).cells;
    const bool is_blank = record.is_blank();
    at += record.size;
    if (!is_blank)
      lines.push_back({std::move(record), at, spelled.size() > 1 && spelled[1].starts_with(' '), follows_blank});
    follows_blank = is_blank;
  }
  return lines;
}

bool is_column_name(const std::string& cell) {
  for (const char* mark : {"。", "，", "、", "！", "？"}) {
    if (cell.find(mark) != std::string::npos) return false;
  }
  return !cell.empty() && cell.size() <= 40 && std::ranges::count(cell, ' ') <= 2 &&
         cell.find_first_of("0123456789(") != 0 && cell.find_first_of("\n\t!?\"#,;={}<>") == std::string::npos &&
         std::ranges::count(cell, '(') == std::ranges::count(cell, ')') && !cell.ends_with('.') &&
         !cell.ends_with(". ");
}

/// Whether cells are column names, not a title or prose. Empty first (pandas) and last (spreadsheets) ones are ignored.
bool are_names(std::span<const std::string> cells) {
  while (cells.size() > 2 && cells.back().empty()) cells = cells.first(cells.size() - 1);
  if (cells.size() > 1 && (cells[0].empty() || cells[0] == "#")) cells = cells.subspan(1);
  return std::ranges::all_of(cells, is_column_name);
}

bool is_sentence_or_number(const std::string& cell) {
  const auto spaces = std::ranges::count(cell, ' ');
  if (spaces > 4 || (spaces > 0 && cell.find_last_of(".?!") == cell.size() - 1)) return true;
  return cell.find_first_of("0123456789") == (cell.starts_with('-') ? 1 : 0) &&
         cell.find_first_not_of("0123456789+-.,:/ TZ") == std::string::npos;  // Dates and times too.
}

/// Whether a line with the columns of a row is itself a row, as where a column named "type" has a cell "text".
bool is_row_of_table(std::span<const TableLine> lines, std::size_t index, const Columns& columns) {
  const TableLine& line = lines[index];
  const std::size_t width = line.cells.size();
  // One word is easily met by chance, and a pair such as "prompt" and "completion" is not.
  const auto word =
      std::ranges::find_if(line.cells, [&](const auto& cell) { return has_row_columns({cell}, columns); });
  std::vector<std::string> others = line.cells;
  if (word != line.cells.end()) others.erase(others.begin() + (word - line.cells.begin()));
  const bool rests_on_word = !has_row_columns(others, columns) && word != line.cells.end();

  for (std::size_t i = index; i > 0 && !lines[i].follows_blank; --i) {
    const TableLine& above = lines[i - 1];
    // A title has spaces after its commas, or is padded with empty cells.
    if (above.cells.size() != width || (above.has_spaces && !line.has_spaces)) continue;
    if (are_names(above.cells) || (rests_on_word && 2 * above.filled() > width)) return true;
  }
  if (!rests_on_word || !columns.text.empty() || !columns.messages.empty()) return false;
  const auto repeats_word = [&](const TableLine& below) {
    return below.cells.size() == width && below.cells != line.cells && below.cells[word - line.cells.begin()] == *word;
  };
  return std::ranges::any_of(others, is_sentence_or_number) || std::ranges::any_of(lines, repeats_word);
}

/// The line that is most likely meant as the header, for an error message.
std::vector<std::string> likely_names(std::string_view text) {
  std::vector<std::string> best;
  for (const char separator : table_separators) {
    for (const TableLine& line : first_lines(text, separator)) {
      const bool is_header = line.cells.size() > 1 && are_names(line.cells);
      if (best.empty() || (is_header && (line.cells.size() > best.size() || !are_names(best)))) best = line.cells;
      if (is_header) break;
    }
  }
  return best;
}

bool is_common_column(const std::string& name) {
  static const std::set<std::string> words{"id",     "question", "answer", "query",  "response", "input",
                                           "output", "label",    "title",  "source", "target",   "content"};
  return words.contains(lower_case(name.substr(0, name.find_first_of(" _:("))));
}

/// Whether `line` is a rule such as "---|---", which marks a Markdown table within prose.
bool is_table_rule(const TableLine& line) {
  return line.filled() > 1 && std::ranges::all_of(line.cells, [](const std::string& cell) {
           return cell.find_first_not_of("-=: ") == std::string::npos;
         });
}

/// Whether the first of the lines is a header of any names, and most of the others are its rows.
bool heads_table(std::span<const TableLine> lines) {
  const TableLine& header = lines[0];
  const std::span<const TableLine> rows = lines.subspan(1);
  if (header.cells.size() < 2 || !are_names(header.cells) || rows.size() < 2) return false;
  // Verse ends its lines with a comma, and code indents them with a tab.
  const std::size_t fitting = std::ranges::count_if(
      rows, [&](const TableLine& row) { return row.cells.size() == header.cells.size() && row.filled() > 1; });
  if (fitting <= rows.size() / 2) return false;
  // "Well, then" is spelled as "question, answer" is, so such a header needs more to speak for it.
  return !header.has_spaces || std::ranges::any_of(header.cells, is_common_column) ||
         (fitting >= 5 && 4 * fitting >= 3 * rows.size());
}

}  // namespace

std::optional<TableHeader> find_table_header(std::string_view text, const Columns& columns) {
  std::vector<TableHeader> headers;
  for (const char separator : table_separators) {
    const std::vector<TableLine> lines = first_lines(text, separator);
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const TableLine& line = lines[i];
      if (!has_row_columns(line.cells, columns) || is_row_of_table(lines, i, columns)) continue;
      const std::size_t width = line.cells.size();
      const std::span<const TableLine> rows = std::span(lines).subspan(i + 1);
      const std::size_t fitting =
          std::ranges::count(rows, width, [](const TableLine& row) { return row.cells.size(); });
      headers.push_back(
          {{width == 1 ? '\n' : separator, line.has_spaces}, line.cells, line.rest, rows.size(), fitting});
    }
  }
  if (headers.empty()) return std::nullopt;
  return std::ranges::min(headers, {}, [](const TableHeader& header) {
    const bool is_wide_table = header.names.size() > 1 && header.fitting_rows > header.rows / 2;
    return std::pair(!is_wide_table, header.end);
  });
}

std::string missing_header(std::string_view text, const Columns& columns) {
  const std::vector<std::string> names = likely_names(text);
  const std::string cause = has_row_columns(names, columns) ? "" : missing_columns(names, columns) + ". ";
  for (const char separator : table_separators) {
    for (const TableLine& line : first_lines(text, separator)) {
      if (!has_row_columns(line.cells, columns)) continue;
      return fmt::format(
          "{}{} {} names a column but looks like a row; if it is the header, delete any lines above it and name the "
          "column with --columns",
          cause, cause.empty() ? "line" : "Line", 1 + std::ranges::count(text.substr(0, line.rest - line.size), '\n'));
    }
  }
  return missing_columns(names, columns);
}

bool looks_like_table(std::string_view lines, const Columns& columns) {
  if (const std::optional<TableHeader> header = find_table_header(lines, columns)) {
    // In prose, a heading may well be "Text" or "Messages".
    const bool has_texts = lines.starts_with("text\n") || lines.starts_with("\"text\"\n");
    const bool has_lists = lines.substr(header->end).starts_with("\"[");
    if (header->names.size() > 1 ? header->fitting_rows > header->rows / 2 : has_texts || has_lists) return true;
  }
  for (const char separator : table_separators) {
    const std::vector<TableLine> first = first_lines(lines, separator);
    // A header that could also be a row is refused by the reader, which says why.
    if (first.size() > 1 && first[0].cells.size() > 1 && first[1].cells.size() == first[0].cells.size() &&
        !first[0].has_spaces && has_row_columns(first[0].cells, columns))
      return true;
    for (std::size_t i = 0; i + 1 < first.size() && i <= max_title_lines; ++i) {
      if (is_table_rule(first[i + 1])) break;
      if (heads_table(std::span(first).subspan(i))) return true;
    }
  }
  return false;
}

}  // namespace tessera::detail
