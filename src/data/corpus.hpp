#pragma once
// Files of text and of rows as one stream of marked ids.

#include "data/id_source.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// `options` with its tokenizer and chat format callbacks always set, and memoised.
TextOptions with_memory(const TextOptions& options);

/// What `take` throws for one of its ids, so that the message gets the file and the line.
struct RefusedId : InputError {
  RefusedId(const std::string& cause, std::size_t place) : InputError(cause), index(place) {}

  std::size_t index;
};

using TakeTokens = std::function<void(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks)>;

struct CorpusCounts : TokenCounts {
  std::string longest_example;  ///< The file and line of the longest example.
};

/// Whether `count` of a source's `total` examples may be left out.
bool may_leave_out(std::int64_t count, std::int64_t total, const TextOptions& options);

/// Each row is a document, and so is each text file. Rows end with the tokenizer's end id, and files do if there are
/// several. `options` come from `with_memory`.
CorpusCounts tokenize_corpus(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                             const TakeTokens& take);

}  // namespace tessera::detail
