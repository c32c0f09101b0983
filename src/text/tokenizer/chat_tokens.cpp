#include "text/tokenizer/chat_tokens.hpp"

#include <algorithm>
#include <utility>

#include "tessera/runtime/error.hpp"

namespace tessera::detail {
namespace {

/// Whether the chat spells the token at `[start, end)`. A role may be part of a token, as in `<|user|>`, but not all.
bool chat_spells(const jinja::Text& text, std::size_t start, std::size_t end, const ChatInput& input) {
  const std::size_t first = text.run_at(start), last = text.run_at(end - 1);
  for (std::size_t run = first; run <= last; ++run) {
    const std::int32_t part = text.runs()[run].origin.part;
    if (part >= 0 && (first == last || input.parts()[part].kind != ChatPart::Kind::role)) return true;
  }
  return false;
}

}  // namespace

ChatTokens::ChatTokens(Tokenizer tokenizer, std::set<std::int32_t> turn_ids)
    : tokenizer_(std::move(tokenizer)), turn_ids_(std::move(turn_ids)) {}

jinja::Text ChatTokens::guarded(const jinja::Text& text, const ChatInput& input) const {
  const TokenizerParts& parts = tokenizer_.parts();
  jinja::Text result;
  for (const auto& [start, end, origin] : text.runs()) {
    const std::string_view bytes = text.view().substr(start, end - start);
    // Normalizing can make a token's spelling out of other characters.
    result.append(origin.part >= 0 && !parts.after_normalizing.empty() ? parts.normalize(bytes) : bytes, origin);
  }
  for (const AddedTokens* added : {&parts.before_normalizing, &parts.after_normalizing}) {
    const jinja::Text source = std::exchange(result, {});
    std::size_t done = 0;
    for (std::size_t from = 0; const auto match = added->find(source.view(), from);) {
      const AddedToken& token = *match->token;
      from = match->start + first_character(token.text).size;
      if (!token.special && !turn_ids_.contains(token.id)) continue;
      if (!chat_spells(source, match->start, match->start + token.text.size(), input)) continue;
      result.append(source, done, from);
      result.append({&token_guard, 1}, source.origin_at(match->start));
      done = from;
    }
    result.append(source, done, source.size());
  }
  return result;
}

std::vector<TokenSpan> ChatTokens::added_tokens(std::string_view text) const {
  std::vector<TokenSpan> spans;
  const auto add = [&](const AddedTokens::Match& match) {
    spans.push_back({match.start, match.start + match.token->text.size(), match.token->id, match.token->special});
    return spans.back().end;
  };
  for (std::size_t from = 0; from < text.size();) {
    const auto first = tokenizer_.parts().before_normalizing.find(text, from);
    const std::string_view before = text.substr(0, first ? first->start : text.size());
    while (const auto other = tokenizer_.parts().after_normalizing.find(before, from)) from = add(*other);
    from = first ? add(*first) : text.size();
  }
  return spans;
}

Ids ChatTokens::encode(std::string_view text) const {
  Ids ids;
  tokenizer_.parts().encode(text, true, ids);
  return ids;
}

std::optional<std::vector<bool>> ChatTokens::align(const Ids& ids, std::string_view text,
                                                   const std::vector<ByteScore>& scores) const {
  std::size_t at = 0;
  // Guards leave no id, and some added tokens swallow the white space beside them.
  const auto skip = [&] {
    if (at == text.size()) return false;
    const Character next = first_character(text.substr(at));
    if (text[at] != token_guard && !is_white_space(next.code)) return false;
    at += next.size;
    return true;
  };
  std::vector<bool> scored;
  for (const std::int32_t id : ids) {
    ByteScore score = ByteScore::neutral;
    for (const char byte : tokenizer_.parts().tokens[id].bytes) {
      const auto is_next = [&](char wanted) { return at < text.size() && text[at] == wanted; };
      // A space that the text lacks was put before a word by the tokenizer, and goes with that word.
      while (!is_next(byte) && (byte != ' ' || is_next(token_guard))) {
        if (!skip()) return std::nullopt;
      }
      if (at < text.size()) score = std::max(score, scores[at]);
      if (is_next(byte)) ++at;
    }
    scored.push_back(score == ByteScore::scored);
  }
  while (at < text.size()) {
    if (!skip()) return std::nullopt;
  }
  return scored;
}

ScoredIds ChatTokens::encode(std::string_view text, const std::vector<ByteScore>& scores) const {
  Ids ids = encode(text);
  std::optional<std::vector<bool>> scored = align(ids, text, scores);
  if (!scored) {
    // The tokenizer has normalized or dropped some characters, so it is asked what it makes of each stretch.
    std::string spelled;
    std::vector<ByteScore> spelled_scores;
    for (std::size_t start = 0, end = 0; start < text.size(); start = end) {
      while (end < text.size() && scores[end] == scores[start]) ++end;
      for (const std::int32_t id : encode(text.substr(start, end - start)))
        spelled += tokenizer_.parts().tokens[id].bytes;
      spelled_scores.resize(spelled.size(), scores[start]);
    }
    scored = align(ids, spelled, spelled_scores);
  }
  if (!scored) {
    throw InputError(
        "the tokenizer joins the first or last character of a message with the template's, so the replies cannot be "
        "told from the rest");
  }
  return {std::move(ids), *std::move(scored)};
}

}  // namespace tessera::detail
