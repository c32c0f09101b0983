#pragma once

#include "data/json_rows.hpp"
#include "small_tokenizer.hpp"

namespace tessera::test {

/// The text of the ids, with what is scored between « and ».
inline std::string shown(const ScoredIds& chat, const Tokenizer& tokenizer = small_tokenizer()) {
  std::string text;
  for (std::size_t i = 0; i < chat.ids.size(); ++i) {
    if (chat.scored[i] && (i == 0 || !chat.scored[i - 1])) text += "«";
    text += tokenizer.decode(Ids{chat.ids[i]});
    if (chat.scored[i] && (i + 1 == chat.ids.size() || !chat.scored[i + 1])) text += "»";
  }
  return text;
}

/// Of a row of JSON Lines.
inline ScoredIds ids_of_row(const ChatFormat& format, const std::string& row, const ChatOptions& options = {}) {
  return format.encoder().supervised(detail::read_json_row(detail::Json::parse(row, "row"), "row").chat.value(),
                                     options);
}

}  // namespace tessera::test
