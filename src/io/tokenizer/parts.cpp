#include "io/tokenizer/parts.hpp"

namespace tessera::detail {
namespace {

/// Appends the added tokens of `text`, and hands what lies between them to `encode_rest`.
template <class EncodeRest>
void find_added(const AddedTokens& added, std::string_view text, bool special_tokens, Ids& ids,
                const EncodeRest& encode_rest) {
  for (std::size_t from = 0; const auto match = added.find(text, from);) {
    const AddedToken& token = *match->token;
    from = match->start + token.text.size();
    if (token.special && !special_tokens) continue;
    std::string_view before = text.substr(0, match->start);
    while (token.strips_left && !before.empty() && is_white_space(last_character(before).code))
      before.remove_suffix(last_character(before).size);
    if (!before.empty()) encode_rest(before);
    ids.push_back(token.id);
    text.remove_prefix(from);
    from = 0;
    while (token.strips_right && !text.empty() && is_white_space(first_character(text).code))
      text.remove_prefix(first_character(text).size);
  }
  if (!text.empty()) encode_rest(text);
}

}  // namespace

std::string TokenizerParts::normalize(std::string_view text) const {
  std::string result(text);
  for (const NormalForm form : normal_forms) result = normalized(result, form);
  return result;
}

void TokenizerParts::encode(std::string_view text, bool special_tokens, Ids& ids) const {
  find_added(before_normalizing, text, special_tokens, ids, [&](std::string_view raw) {
    find_added(after_normalizing, normalize(raw), special_tokens, ids, [&](std::string_view piece) {
      if (piece.find(token_guard) == std::string_view::npos) return encode_piece(piece, 0, ids);
      std::string plain(piece);
      std::erase(plain, token_guard);
      encode_piece(plain, 0, ids);
    });
  });
}

void TokenizerParts::encode_piece(std::string_view text, std::size_t stage, Ids& ids) const {
  if (stage == stages.size()) return encode_word(text, ids);
  const SplitStage& split = stages[stage];
  if (split.adds_space && !text.starts_with(' ')) return encode_piece(" " + std::string(text), stage, ids);
  if (!split.pattern) return encode_piece(text, stage + 1, ids);
  split.pattern->split(text, [&](std::string_view piece, bool is_match) {
    if (is_match ? split.keeps_matches : split.keeps_rest) encode_piece(piece, stage + 1, ids);
  });
}

void TokenizerParts::encode_word(std::string_view word, Ids& ids) const {
  const auto whole = words.find(word);
  const Reach known = whole != words.end() ? reach[whole->second].load(std::memory_order_relaxed) : Reach::missed;
  if (known == Reach::reached) return ids.push_back(whole->second);
  const std::size_t first = ids.size();
  for (const unsigned char byte : word) {
    if (byte_ids[byte] >= 0) ids.push_back(byte_ids[byte]);
  }
  if (!is_bytes) merges.apply(ids, first);
  if (known != Reach::unknown) return;
  const bool reached = ids.size() == first + 1 && ids.back() == whole->second;
  reach[whole->second].store(reached ? Reach::reached : Reach::missed, std::memory_order_relaxed);
}

}  // namespace tessera::detail
