#pragma once

#include "data/byte_stream.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::detail {

enum class DataFormat : std::uint8_t { text, json, table, parquet, npy, tokens };

/// In lower case, and without any ending for compression.
std::string data_ending(const std::filesystem::path& path);

/// What the name says, without any ending for compression.
std::optional<DataFormat> format_by_name(const std::filesystem::path& path);

/// Whether it may be what `write_tokens` wrote, which can have any name.
bool starts_like_tokens(const std::filesystem::path& path);

/// Only peeks. Throws for an empty file, for a format that is known and not read, and where the name and the contents
/// disagree on whether it is prose.
DataFormat format_of(ByteStream& stream, const TextOptions& options);

/// The same, but a stream is left unread and counts as text.
DataFormat format_of(const std::filesystem::path& path, const TextOptions& options);

}  // namespace tessera::detail
