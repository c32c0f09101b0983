#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tessera::detail {

using Ids = std::vector<std::int32_t>;

/// The last stage of a tokenizer, which turns a word into ids. If no stage before it splits, a word is a whole text.
class WordModel {
 public:
  WordModel() = default;
  WordModel(const WordModel&) = delete;
  WordModel& operator=(const WordModel&) = delete;
  virtual ~WordModel() = default;

  /// Appends the ids of UTF-8 text. Any number of threads may call it.
  virtual void encode(std::string_view word, Ids& ids) const = 0;
};

}  // namespace tessera::detail
