#include "data/data_format.hpp"

#include <algorithm>
#include <fstream>
#include <map>

#include "data/id_source.hpp"
#include "data/table_header.hpp"
#include "formats/signature.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::size_t format_peek_bytes = 1 << 18;

bool starts_like_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

std::optional<DataFormat> binary_format(std::string_view start, const std::string& ending, const std::string& name) {
  using namespace std::string_view_literals;
  if (is_npy(start)) return DataFormat::npy;
  if (start.starts_with("PAR1\x15")) return DataFormat::parquet;
  if (const auto format = foreign_format(start)) refuse(name, "is not UTF-8 text or .npy ids but {}", *format);
  if (start.size() > 262 && start.substr(257, 5) == "ustar" && start[99] == '\0')
    refuse(name, "is a tar archive; extract it, and name the folder");
  if (start.starts_with("ARROW1\0"sv) || ending == ".arrow")
    refuse(name, "is an Arrow table; save it with to_parquet or to_json");
  if (ending == ".npy") refuse(name, "does not start like a .npy file; write it with numpy.save");
  if (ending == ".parquet") return DataFormat::parquet;
  if (ending == ".safetensors" || starts_like_safetensors(start)) return DataFormat::tokens;
  return std::nullopt;
}

/// The whole lines at the start, from the first that is not blank, and with LF as their ends.
std::string opening_lines(std::string_view start) {
  const bool is_cut = start.size() == format_peek_bytes;
  start.remove_prefix(std::min(start.find_first_not_of("\xEF\xBB\xBF \r\n"), start.size()));
  std::string lines;
  for (std::size_t i = 0; i < start.size(); ++i) {
    if (start.substr(i, 2) != "\r\n") lines += start[i] == '\r' ? '\n' : start[i];
  }
  if (const std::size_t last = lines.rfind('\n'); is_cut && last != std::string::npos) lines.resize(last + 1);
  return lines;
}

/// Whether a key follows a brace, or a string follows a bracket. Broken JSON and Python's spelling count, so that they
/// are refused.
bool starts_like_json(std::string_view text) {
  std::string opening;
  for (const char c : text.substr(0, 4096)) {
    if (c != ' ' && c != '\t' && c != '\n') opening += c;
  }
  const std::size_t brackets = std::min(opening.find_first_not_of('['), opening.size());
  const std::string_view inner = std::string_view(opening).substr(brackets);
  return inner.starts_with("{\"") || inner.starts_with("{'") || (brackets > 0 && inner.starts_with('"'));
}

std::string_view take_first_line(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(line.size());
  return line;
}

/// Whether JSON follows comments or up to two lines of a title. Prose that quotes JSON fences it, or soon goes on.
bool has_json_under_title(std::string_view text) {
  for (int titles = 0, count = 0; titles < 2 && count < 32; ++count) {
    const std::string_view title = take_first_line(text);
    if (title.starts_with("```") || title.starts_with("~~~")) return false;
    titles += title.starts_with('#') ? 0 : 1;
    if (!starts_like_json(text)) continue;
    int lines = 0, json_lines = 0;
    for (std::string_view line; lines < 32 && !(line = take_first_line(text)).empty(); ++lines)
      json_lines += line.find_first_of("{}[]\"") == 0 ? 1 : 0;
    return json_lines > lines / 2;
  }
  return false;
}

DataFormat text_format(ByteStream& stream, const std::string& ending, const Columns& columns) {
  const std::optional<DataFormat> named = format_by_name(stream.path());
  if (named == DataFormat::json) return DataFormat::json;
  if (named == DataFormat::table) return DataFormat::table;
  if (ending == ".xml" || ending == ".yaml" || ending == ".yml")
    refuse(stream.name(),
           "{} files are not read as rows; convert it to JSON, or give --format text to train on it as it is", ending);
  const std::string lines = opening_lines(stream.peek(format_peek_bytes));
  const bool is_json = starts_like_json(lines);
  if (!is_json && has_json_under_title(lines))
    refuse(stream.name(),
           "holds JSON under a title or a comment; delete that, or give --format text to train on it as it is");
  if (!is_json && !looks_like_table(lines, columns))
    return ending.empty() && columns != Columns() ? DataFormat::table : DataFormat::text;
  if (named == DataFormat::text) {
    refuse(
        stream.name(),
        "is named as prose but holds {}; give --format {} to read its rows, or --format text to train on it as it is",
        is_json ? "JSON" : "a table", is_json ? "json" : "csv");
  }
  return is_json ? DataFormat::json : DataFormat::table;
}

}  // namespace

std::string data_ending(const std::filesystem::path& path) {
  const std::string ending = lower_case(path.extension().string());
  const bool is_compression = ending == ".gz" || ending == ".gzip" || ending == ".zst" || ending == ".zstd";
  return is_compression ? lower_case(path.stem().extension().string()) : ending;
}

std::optional<DataFormat> format_by_name(const std::filesystem::path& path) {
  using enum DataFormat;
  static const std::map<std::string, DataFormat> formats{{".txt", text},        {".json", json}, {".jsonl", json},
                                                         {".ndjson", json},     {".csv", table}, {".tsv", table},
                                                         {".parquet", parquet}, {".npy", npy},   {".tokens", tokens}};
  const auto found = formats.find(data_ending(path));
  return found != formats.end() ? std::optional(found->second) : std::nullopt;
}

bool starts_like_tokens(const std::filesystem::path& path) {
  std::string start(9, ' ');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return starts_like_safetensors(start);
}

DataFormat format_of(ByteStream& stream, const TextOptions& options) {
  const std::string ending = data_ending(stream.path());
  if (stream.peek(1).empty()) refuse(stream.name(), "is empty");
  if (const std::optional<DataFormat> format = binary_format(stream.peek(512), ending, stream.name())) {
    if (stream.is_plain_file()) return *format;
    refuse(stream.name(), "holds {}, which cannot be read from a pipe or a compressed file; save it as a plain file",
           format == DataFormat::parquet ? "Parquet" : "ids");
  }
  if (!options.format) return text_format(stream, ending, options.columns);
  return options.format == TextFormat::text   ? DataFormat::text
         : options.format == TextFormat::json ? DataFormat::json
                                              : DataFormat::table;
}

DataFormat format_of(const std::filesystem::path& path, const TextOptions& options) {
  if (is_stream(path)) return DataFormat::text;
  ByteStream stream(path);
  return format_of(stream, options);
}

}  // namespace tessera::detail
