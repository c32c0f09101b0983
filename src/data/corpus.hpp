#pragma once
// Files of text and of rows as one stream of marked ids.

#include "data/id_source.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail {

/// The same options, whose tokenizer and chat format exist and are each made once.
TextOptions with_memory(const TextOptions& options);

/// What `take` throws for one of its ids, so that the message gets the file and the line.
struct RefusedId : InputError {
  RefusedId(const std::string& cause, std::size_t place) : InputError(cause), index(place) {}

  std::size_t index;
};

using TakeTokens = std::function<void(std::span<const std::int32_t> ids, std::span<const std::uint8_t> marks)>;

struct CorpusCounts : TokenCounts {
  std::string longest_example;  ///< Its file and line.
};

/// Whether so many of a source's examples may be left out.
bool may_leave_out(std::int64_t count, std::int64_t total, const TextOptions& options);

/// Each row is a document, and so is each text file. Rows end with the tokenizer's end id, and files do if there are
/// several. `options` come from `with_memory`.
CorpusCounts tokenize_corpus(const std::vector<std::filesystem::path>& files, const TextOptions& options,
                             const TakeTokens& take);

}  // namespace tessera::detail
