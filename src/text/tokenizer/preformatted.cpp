#include "text/tokenizer/preformatted.hpp"

#include <algorithm>
#include <span>

#include "text/jinja/text.hpp"

namespace tessera::detail {

bool is_preformatted(const TokenizerParts& parts, std::string_view text) {
  constexpr std::size_t reach = 1024;  // No added token is longer.
  text = jinja::without_leading_space(jinja::without_trailing_space(text));
  const std::string_view end = text.substr(text.size() - std::min(reach, text.size()));
  for (const AddedTokens* added : {&parts.before_normalizing, &parts.after_normalizing}) {
    const auto first = added->find(text.substr(0, reach), 0);
    if (first && first->start == 0 && first->token->special) return true;
    for (std::size_t from = 0; const auto match = added->find(end, from);) {
      from = match->start + match->token->text.size();
      if (from == end.size() && match->token->special) return true;
    }
  }
  return false;
}

void drop_repeated_prefix(const TokenizerParts& parts, Ids& ids) {
  const std::size_t size = parts.prefix.size();
  if (ids.size() >= 2 * size && std::ranges::equal(std::span(ids).subspan(size, size), parts.prefix))
    ids.erase(ids.begin(), ids.begin() + static_cast<std::ptrdiff_t>(size));
}

Ids encode_with_prefix(const TokenizerParts& parts, std::string_view text, bool special_tokens) {
  Ids ids = parts.prefix;
  parts.encode(text, special_tokens, ids);
  drop_repeated_prefix(parts, ids);
  return ids;
}

}  // namespace tessera::detail
