#pragma once

#include "data/byte_stream.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::detail {

enum class DataFormat : std::uint8_t { text, json, table, parquet, npy, tokens };

/// The file's extension in lower case, ignoring any for compression.
std::string data_ending(const std::filesystem::path& path);

/// The format that the file's name implies, ignoring any extension for compression.
std::optional<DataFormat> format_by_name(const std::filesystem::path& path);

/// Whether the file starts like the output of `write_tokens`, which can have any name.
bool starts_like_tokens(const std::filesystem::path& path);

/// Detects the format without consuming the stream. Throws for an empty file, for a known but unsupported format, and
/// if the name and the contents disagree on whether it is prose.
DataFormat format_of(ByteStream& stream, const TextOptions& options);

/// Detects the format of a path. A pipe or standard input is left unread, and counts as text.
DataFormat format_of(const std::filesystem::path& path, const TextOptions& options);

}  // namespace tessera::detail
