#pragma once

#include "support/reference_files.hpp"
#include "tessera/text/tokenizer.hpp"

namespace tessera::test {

using Ids = std::vector<std::int32_t>;

inline constexpr std::int32_t end_of_text = 700, turn_start = 701, turn_end = 702, think = 703, user_mark = 705;

inline const Tokenizer& small_tokenizer() {
  static const Tokenizer tokenizer = Tokenizer::read("data/text");
  return tokenizer;
}

inline const Json& text_references() {
  static const Json references = Json::read("data/text/expected.json");
  return references;
}

}  // namespace tessera::test
