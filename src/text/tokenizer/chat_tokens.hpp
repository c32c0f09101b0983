#pragma once
// From a chat's text to its ids: which spellings are tokens, and which ids count in the loss.

#include <set>

#include "text/tokenizer/chat_input.hpp"
#include "text/tokenizer/parts.hpp"

namespace tessera::detail {

/// A byte's vote on whether its token counts in the loss. The greatest vote among a token's bytes decides.
enum class ByteScore : std::uint8_t { neutral, scored, never };

/// An added token in a text.
struct TokenSpan {
  std::size_t start, end;
  std::int32_t id;
  bool special;
};

class ChatTokens {
 public:
  /// Added tokens among `turn_ids` count as special.
  ChatTokens(Tokenizer tokenizer, std::set<std::int32_t> turn_ids);

  /// Puts a guard into each special token's spelling that comes even partly from the chat, so that it stays text.
  jinja::Text guarded(const jinja::Text& text, const ChatInput& input) const;
  /// The added tokens in `text`, in order.
  std::vector<TokenSpan> added_tokens(std::string_view text) const;
  Ids encode(std::string_view text) const;
  /// Ids with a loss mask, from `scores`, which has an entry for each byte.
  ScoredIds encode(std::string_view text, const std::vector<ByteScore>& scores) const;

 private:
  /// Each id's loss mask, from its bytes' scores. Empty unless the ids spell the text, apart from white space.
  std::optional<std::vector<bool>> align(const Ids& ids, std::string_view text,
                                         const std::vector<ByteScore>& scores) const;

  Tokenizer tokenizer_;
  std::set<std::int32_t> turn_ids_;
};

}  // namespace tessera::detail
