#pragma once
// Readers of JSON, CSV and Parquet. Each hands over its rows one at a time, as JSON with the file's own column names.

#include <filesystem>
#include <functional>
#include <string>

#include "data/data_format.hpp"
#include "formats/json.hpp"

namespace tessera::detail {

class TextReader;

/// `where` is the file and the row's place in it.
using TakeRow = std::function<void(Json row, const std::string& where)>;

/// JSON Lines, arrays of rows, or indented objects that follow each other.
void read_json_rows(TextReader& reader, const TakeRow& take);

/// CSV or TSV. The header is the first line that has the columns of a row, and shows the separator. An empty cell is
/// null.
void read_table_rows(TextReader& reader, const Columns& columns, const TakeRow& take);

/// `on_progress` is told what share of the rows has been read.
void read_parquet_rows(const std::filesystem::path& path, const TakeRow& take,
                       const std::function<void(double)>& on_progress);

/// The reader for `format`, which is one of those three. Only Parquet's reports its progress.
void read_rows(ByteStream& stream, DataFormat format, const Columns& columns, const TakeRow& take,
               const std::function<void(double)>& on_progress);

}  // namespace tessera::detail
