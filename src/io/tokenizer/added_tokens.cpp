#include "io/tokenizer/added_tokens.hpp"

#include <utility>

namespace tessera::detail {

void AddedTokens::add(AddedToken token) {
  can_start_[static_cast<unsigned char>(token.text[0])] = true;
  std::size_t branch = 0;
  for (const char c : token.text) {
    branch = trie_[branch].next.try_emplace(c, trie_.size()).first->second;
    if (branch == trie_.size()) trie_.emplace_back();
  }
  trie_[branch].token = tokens_.size();
  tokens_.push_back(std::move(token));
}

std::optional<AddedTokens::Match> AddedTokens::find(std::string_view text, std::size_t from) const {
  for (std::size_t start = from; start < text.size() && !empty(); ++start) {
    if (!can_start_[static_cast<unsigned char>(text[start])]) continue;
    const AddedToken* longest = nullptr;
    const Branch* branch = trie_.data();
    for (const char c : text.substr(start)) {
      const auto next = branch->next.find(c);
      if (next == branch->next.end()) break;
      branch = &trie_[next->second];
      if (branch->token) longest = &tokens_[*branch->token];
    }
    if (longest != nullptr) return Match{start, longest};
  }
  return std::nullopt;
}

}  // namespace tessera::detail
