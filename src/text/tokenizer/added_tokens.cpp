#include "text/tokenizer/added_tokens.hpp"

#include <algorithm>
#include <utility>

namespace tessera::detail {

void AddedTokens::add(AddedToken token) {
  can_start_[static_cast<unsigned char>(token.text[0])] = true;
  AddedToken& place = tokens_[token.text];
  place = std::move(token);
}

const AddedToken* AddedTokens::longest_at_start(std::string_view text) const {
  // The last token that does not sort after the text either starts it, or shares with it all that any other can.
  for (auto after = tokens_.upper_bound(text); after != tokens_.begin(); after = tokens_.upper_bound(text)) {
    const AddedToken& token = std::prev(after)->second;
    if (text.starts_with(token.text)) return &token;
    text = text.substr(0, std::ranges::mismatch(text, token.text).in1 - text.begin());
  }
  return nullptr;
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text, std::size_t from) const {
  for (std::size_t start = from; start < text.size() && !empty(); ++start) {
    if (!can_start_[static_cast<unsigned char>(text[start])]) continue;
    if (const AddedToken* token = longest_at_start(text.substr(start))) return Match{start, token};
  }
  return std::nullopt;
}

}  // namespace tessera::detail
