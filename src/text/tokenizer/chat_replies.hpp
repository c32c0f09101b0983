#pragma once
// Finds the replies in a rendered chat, from where each of its bytes came from.
//
// A reply is its own text and what the template wrote around that in the same turn. It starts after its opening (the
// generation prompt), and it ends with the token that ends the turn.

#include <functional>

#include "text/tokenizer/chat_tokens.hpp"

namespace tessera::detail {

/// How a template ends a reply.
struct ReplyEnds {
  Ids ids{};
  bool come_late = false;  ///< Whether the template writes the ids only in the next turn, or after its loop.
};

class ChatReplies {
 public:
  struct Span {
    std::size_t start = 0, end = 0;
  };

  /// The openings that a reply may have, the likeliest first.
  using Openings = std::function<std::vector<std::string>(std::size_t message)>;

  /// `text`, `input` and `tokens` must outlive this object.
  ChatReplies(const jinja::Text& text, const ChatInput& input, const ChatTokens& tokens, ReplyEnds ends,
              Openings openings);

  /// From the reply's start to its first text from the chat. Nothing if the template wrote nothing for it.
  std::optional<Span> preamble(std::size_t message) const;
  /// The loss mask of each byte of the text.
  std::vector<ByteScore> scores() const;

 private:
  /// The runs of the text that belong to one message.
  struct Trace {
    std::vector<std::size_t> turn;  ///< All runs that were written in the message's turn.
    /// The first and last run with the message's text, inside its turn and outside it.
    std::optional<Span> inside, outside;
    bool is_marked = false;  ///< Whether any run lies within `{% generation %}`.
  };

  struct Reply {
    Span preamble;
    std::size_t text_end, turn_end;  ///< Where its text from the chat ends, and what was written in its turn.
    bool has_turn;                   ///< False if the template writes the reply outside any loop over messages.
  };

  struct Match {
    std::size_t end;
    bool is_whole;
  };

  std::optional<Reply> find(std::size_t message) const;
  std::size_t start_in(Span head, std::size_t turn_start, std::size_t message) const;
  std::optional<Match> match(Span head, std::string_view opening) const;
  std::size_t end_of(const Reply& reply) const;
  std::vector<TokenSpan>::const_iterator token_after(std::size_t offset) const;
  bool is_blank(std::size_t start, std::size_t end) const;
  bool is_of_template(const jinja::Origin& origin) const;
  bool in_loss(std::int32_t message) const { return message >= 0 && input_.turns()[message].in_loss; }

  const jinja::Text& text_;
  const ChatInput& input_;
  const ChatTokens& tokens_;
  ReplyEnds ends_;
  Openings openings_;
  std::vector<TokenSpan> added_;
  std::vector<Trace> traces_;
  std::vector<std::size_t> marked_runs_;  ///< The runs within `{% generation %}` of replies that are trained on.
};

}  // namespace tessera::detail
