#include "text/tokenizer/parts.hpp"

#include <algorithm>
#include <span>

namespace tessera::detail {
namespace {

/// Appends the added tokens of `text`, and hands what lies between them to `encode_rest`, with whether that
/// starts the text.
template <class EncodeRest>
void find_added(const AddedTokens& added, std::string_view text, bool special_tokens, Ids& ids,
                const EncodeRest& encode_rest) {
  bool is_first = true;
  for (std::size_t from = 0; const auto match = added.find(text, from);) {
    const AddedToken& token = *match->token;
    from = match->start + token.text.size();
    if (token.special && !special_tokens) continue;
    std::string_view before = text.substr(0, match->start);
    while (token.strips_left && !before.empty() && is_white_space(last_character(before).code))
      before.remove_suffix(last_character(before).size);
    if (!before.empty()) encode_rest(before, is_first);
    is_first = false;
    ids.push_back(token.id);
    text.remove_prefix(from);
    from = 0;
    while (token.strips_right && !text.empty() && is_white_space(first_character(text).code))
      text.remove_prefix(first_character(text).size);
  }
  if (!text.empty()) encode_rest(text, is_first);
}

}  // namespace

std::string TokenizerParts::normalize(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) {
    if (normalizer.form) result = normalizer.apply(result);
  }
  return result;
}

std::string TokenizerParts::apply_normalizers(std::string_view text) const {
  std::string result(text);
  for (const Normalizer& normalizer : normalizers) result = normalizer.apply(result);
  return result;
}

void TokenizerParts::encode(std::string_view text, bool special_tokens, Ids& ids) const {
  find_added(before_normalizing, text, special_tokens, ids, [&](std::string_view raw, bool starts_text) {
    find_added(after_replacing, apply_normalizers(raw), special_tokens, ids,
               [&](std::string_view piece, bool starts_raw) {
                 const bool is_first = starts_text && starts_raw;
                 if (piece.find(token_guard) == std::string_view::npos) return encode_piece(piece, is_first, 0, ids);
                 std::string plain(piece);
                 std::erase(plain, token_guard);
                 if (!plain.empty()) encode_piece(plain, is_first, 0, ids);
               });
  });
}

void TokenizerParts::encode_piece(std::string_view text, bool is_first, std::size_t stage, Ids& ids) const {
  if (stage == stages.size()) return encode_word(text, ids);
  stages[stage].apply(text, is_first,
                      [&](std::string_view piece, bool first) { encode_piece(piece, first, stage + 1, ids); });
}

void TokenizerParts::encode_word(std::string_view word, Ids& ids) const {
  const std::size_t first = ids.size();
  model->encode(word, ids);
  const auto is_reserved = [&](std::int32_t id) { return reserved.contains(id); };
  if (reserved.empty() || std::ranges::none_of(std::span(ids).subspan(first), is_reserved)) return;
  const Ids made(ids.begin() + static_cast<std::ptrdiff_t>(first), ids.end());
  ids.resize(first);
  for (const std::int32_t id : made) {
    if (!is_reserved(id)) {
      ids.push_back(id);
      continue;
    }
    for (std::string_view rest = reserved.at(id); !rest.empty(); rest.remove_prefix(first_character(rest).size))
      model->encode(rest.substr(0, first_character(rest).size), ids);
  }
}

}  // namespace tessera::detail
