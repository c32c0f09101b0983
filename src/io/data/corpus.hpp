#pragma once
// Text and JSON Lines files as one stream of marked ids.

#include "io/data/id_source.hpp"
#include "tessera/io/token_data.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

enum class DataFormat : std::uint8_t { text, json_lines, npy, tokens };

/// Throws for an empty file, and for a format that is known and not read.
DataFormat format_of(const InputFile& file);

/// The same options, whose tokenizer and chat format exist and are each made once.
TextOptions with_memory(const TextOptions& options);

/// What `take` throws for one of its ids, so that the message gets the file and the line.
struct RefusedId : InputError {
  RefusedId(const std::string& cause, std::size_t place) : InputError(cause), index(place) {}

  std::size_t index;
};

using TakeTokens = std::function<void(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks)>;

/// Each row is a document, and so is each text file. Rows end with the tokenizer's end id, and files do if there are
/// several. `options` come from `with_memory`.
TokenCounts tokenize_corpus(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                            const TakeTokens& take);

}  // namespace tessera::detail
