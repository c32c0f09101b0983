#include "data/row_readers.hpp"

#include "data/text_reader.hpp"

namespace tessera::detail {

void read_rows(ByteStream& stream, DataFormat format, const Columns& columns, const TakeRow& take,
               const std::function<void(double)>& on_progress) {
  if (format == DataFormat::parquet) return read_parquet_rows(stream.path(), take, on_progress);
  TextReader reader(stream);
  format == DataFormat::json ? read_json_rows(reader, take) : read_table_rows(reader, columns, take);
}

}  // namespace tessera::detail
