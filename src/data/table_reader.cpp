// Makes rows of a table's records.

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "data/row_readers.hpp"
#include "data/table_header.hpp"
#include "data/text_reader.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

class TableReader {
 public:
  explicit TableReader(TextReader& reader) : reader_(reader) {}

  void run(const Columns& columns, const TakeRow& take) {
    read_more();
    const std::optional<TableHeader> header = find_table_header(text_, columns);
    if (!header) {
      refuse(reader_.name(), "is read as a table, and needs a header: {}. If it is prose, give --format text",
             missing_header(text_, columns));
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

}  // namespace tessera::detail
