#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/properties.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "data/byte_stream.hpp"
#include "data/row_readers.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {
namespace {

/// What Arrow may hold at once: a page and a dictionary of each column, and a batch of rows.
constexpr std::int64_t max_parquet_memory = std::int64_t{1} << 30;
constexpr std::int64_t rows_per_batch = 64;

class ParquetReader {
 public:
  explicit ParquetReader(std::string name) : name_(std::move(name)) {}

  void run(const TakeRow& take, const std::function<void(double)>& on_progress) {
    const std::unique_ptr<parquet::arrow::FileReader> file = open();
    const std::shared_ptr<parquet::FileMetaData> metadata = file->parquet_reader()->metadata();
    for (int group = 0; group < metadata->num_row_groups(); ++group)
      check_expansion(name_, stored_bytes_, metadata->RowGroup(group)->total_byte_size());
    const auto batches = checked(file->GetRecordBatchReader());
    std::int64_t rows = 0;
    while (const std::shared_ptr<arrow::RecordBatch> batch = checked(batches->Next())) {
      check(batch->Validate());
      for (std::int64_t i = 0; i < batch->num_rows(); ++i) {
        where_ = fmt::format("{}: row {}", name_, ++rows);
        row_bytes_ = row_values_ = 0;
        Json row = Json::object();
        for (int column = 0; column < batch->num_columns(); ++column)
          row.add(batch->column_name(column), value_at(*batch->column(column), i));
        // The sizes in the metadata do not count a dictionary's entry each time that it is used.
        check_expansion(name_, stored_bytes_, expanded_bytes_ += row_bytes_ + row_values_ + 1);
        take(std::move(row), where_);
      }
      on_progress(static_cast<double>(rows) / static_cast<double>(std::max(rows, metadata->num_rows())));
    }
  }

 private:
  void check(const arrow::Status& status) const {
    if (status.ok()) return;
    if (status.IsOutOfMemory())
      refuse(name_, "reading it takes more than 1 GiB at once, which is the limit for Parquet");
    refuse(name_, "cannot be read as Parquet: {}", status.message().substr(0, 400));
  }

  template <class T>
  T checked(arrow::Result<T> result) const {
    check(result.status());
    return std::move(result).ValueUnsafe();
  }

  /// By default, Arrow would hold whole row groups.
  std::unique_ptr<parquet::arrow::FileReader> open() {
    parquet::ReaderProperties properties(&memory_);
    properties.enable_buffered_stream();
    properties.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties conversion(/*use_threads=*/false);
    conversion.set_pre_buffer(false);
    conversion.set_batch_size(rows_per_batch);
    conversion.set_arrow_extensions_enabled(true);
    const auto file = checked(arrow::io::ReadableFile::Open(name_, &memory_));
    stored_bytes_ = checked(file->GetSize());
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file, properties));
    return checked(builder.memory_pool(&memory_)->properties(conversion)->Build());
  }

  /// `bytes` as a string. Invalid UTF-8 becomes an object, which is refused only if its column is trained on.
  Json text_of(std::string_view bytes) {
    row_bytes_ += std::ssize(bytes);
    if (row_bytes_ > max_json_bytes) refuse(where_, "has more than {} bytes, which is the limit", max_json_bytes);
    if (find_invalid_utf8(bytes) == std::string_view::npos) return Json::string(std::string(bytes));
    Json binary = Json::object();
    binary.add("bytes that are not UTF-8", Json::integer(std::ssize(bytes)));
    return binary;
  }

  template <class List>
  Json list_at(const arrow::Array& array, std::int64_t index) {
    const auto& list = static_cast<const List&>(array);
    Json items = Json::array();
    for (std::int64_t i = 0; i < list.value_length(index); ++i)
      items.items.push_back(value_at(*list.values(), list.value_offset(index) + i));
    return items;
  }

  Json scalar_at(const arrow::Array& array, std::int64_t index) const {
    std::string text = checked(array.GetScalar(index))->ToString();
    if (array.type_id() == arrow::Type::BOOL) return {Json::Kind::boolean, std::move(text)};
    if (!arrow::is_numeric(array.type_id())) return Json::string(std::move(text));
    const bool is_finite = std::isfinite(parse_number<double>(text).value_or(NAN));  // pandas marks gaps with NaN.
    return is_finite ? Json{Json::Kind::number, std::move(text)} : Json();
  }

  Json value_at(const arrow::Array& array, std::int64_t index) {
    if (++row_values_ > max_json_values) refuse(where_, "has more than {} values, which is the limit", max_json_values);
    if (array.IsNull(index)) return {};
    using Type = arrow::Type;
    Json object = Json::object();
    switch (array.type_id()) {
      case Type::STRING:
      case Type::BINARY: return text_of(static_cast<const arrow::BinaryArray&>(array).GetView(index));
      case Type::LARGE_STRING:
      case Type::LARGE_BINARY: return text_of(static_cast<const arrow::LargeBinaryArray&>(array).GetView(index));
      case Type::STRING_VIEW:
      case Type::BINARY_VIEW: return text_of(static_cast<const arrow::BinaryViewArray&>(array).GetView(index));
      case Type::LIST: return list_at<arrow::ListArray>(array, index);
      case Type::LARGE_LIST: return list_at<arrow::LargeListArray>(array, index);
      case Type::FIXED_SIZE_LIST: return list_at<arrow::FixedSizeListArray>(array, index);
      case Type::STRUCT:
        for (int i = 0; i < array.num_fields(); ++i)
          object.add(array.type()->field(i)->name(),
                     value_at(*static_cast<const arrow::StructArray&>(array).field(i), index));
        return object;
      case Type::MAP:
        for (Json& entry : list_at<arrow::MapArray>(array, index).items)
          object.add(entry.items.at(0).text, std::move(entry.items.at(1)));
        return object;
      case Type::DICTIONARY: {
        const auto& codes = static_cast<const arrow::DictionaryArray&>(array);
        const std::int64_t code = codes.GetValueIndex(index);
        if (code < 0 || code >= codes.dictionary()->length()) refuse(where_, "is damaged");
        return value_at(*codes.dictionary(), code);
      }
      case Type::EXTENSION: {
        const auto& extension = static_cast<const arrow::ExtensionArray&>(array);
        Json stored = value_at(*extension.storage(), index);
        const bool is_json = extension.extension_type()->extension_name() == "arrow.json";
        return is_json ? Json::parse(stored.text, where_) : std::move(stored);
      }
      default: return scalar_at(array, index);
    }
  }

  std::string name_, where_;
  arrow::CappedMemoryPool memory_{arrow::system_memory_pool(), max_parquet_memory};
  std::int64_t stored_bytes_ = 0, expanded_bytes_ = 0, row_bytes_ = 0, row_values_ = 0;
};

}  // namespace

void read_parquet_rows(const std::filesystem::path& path, const TakeRow& take,
                       const std::function<void(double)>& on_progress) try {
  ParquetReader(path).run(take, on_progress);
} catch (const parquet::ParquetException& error) {
  refuse(path, "cannot be read as Parquet: {}", error.what());
}

}  // namespace tessera::detail
