#include "text/tokenizer/piecewise.hpp"

#include <algorithm>

namespace tessera::detail {
namespace {

/// How far the text on either side of a cut is taken into account.
constexpr std::size_t cut_reach = max_added_token_bytes + 76;

/// The last end of a word that is after `lowest` and not after `highest`, or else `lowest`.
std::size_t last_word_end(std::string_view text, std::size_t lowest, std::size_t highest) {
  for (std::size_t place = highest; place > lowest; --place) {
    if (ends_word(last_character(text.substr(0, place)).code, first_character(text.substr(place)).code)) return place;
  }
  return lowest;
}

}  // namespace

PiecewiseEncoder::PiecewiseEncoder(const TokenizerParts& parts, bool special_tokens)
    : encode_([&parts, special_tokens](std::string_view text, Ids& ids) { parts.encode(text, special_tokens, ids); }),
      cuts_anywhere_(parts.is_bytes) {}

PiecewiseEncoder::Piece PiecewiseEncoder::cut_start(std::string_view text) {
  if (cuts_anywhere_) return rest(text);
  if (text.size() <= 2 * cut_reach) return {};
  const std::size_t lowest = std::max(searched_, cut_reach);
  searched_ = text.size() - cut_reach;
  // A word's end nearly always ends a token too. Added tokens and some merges span it, so each is tried.
  std::size_t tried_bytes = 0;
  for (std::size_t cut = last_word_end(text, lowest, searched_); cut > lowest && tried_bytes < 128 * cut_reach;
       cut = last_word_end(text, lowest, cut - 1)) {
    const std::size_t first = last_word_end(text, 0, cut - cut_reach), last = character_start(text, cut + cut_reach);
    Ids before, across;
    encode_(text.substr(first, cut - first), before);
    encode_(text.substr(first, last - first), across);
    tried_bytes += last - first;
    if (std::ranges::mismatch(before, across).in1 != before.end()) continue;
    Piece piece = rest(text.substr(0, cut));
    context_ = text.substr(first, cut - first);
    context_ids_ = before.size();
    searched_ = 0;
    return piece;
  }
  return {};
}

void PiecewiseEncoder::encode(const Piece& piece, Ids& ids) const {
  const auto first = std::ssize(ids);
  if (!piece.text.empty()) encode_(piece.text, ids);
  ids.erase(ids.begin() + first,
            ids.begin() + std::min(first + static_cast<std::ptrdiff_t>(piece.context_ids), std::ssize(ids)));
}

}  // namespace tessera::detail
