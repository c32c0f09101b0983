#pragma once
// One Jinja chat template, and the traits that rendering a few short probe chats reveals.

#include <set>

#include "text/jinja/syntax.hpp"
#include "text/tokenizer/chat_input.hpp"
#include "text/tokenizer/parts.hpp"

namespace tessera::detail {

struct TemplateSource {
  std::string text, origin;
};

class ChatTemplate {
 public:
  /// A template that is `for_tools` is only ever given chats that have tools.
  ChatTemplate(const TemplateSource& source, Tokenizer tokenizer, bool for_tools);

  const std::string& origin() const { return origin_; }
  const TemplateTraits& traits() const { return traits_; }
  /// Whether it has `{% generation %}` marks.
  bool has_marks() const { return has_marks_; }
  /// Whether its source has this text.
  bool mentions(std::string_view text) const { return jinja::find_text(source_, text) != std::string::npos; }
  /// The first special token after a reply.
  std::optional<std::int32_t> end_id() const { return end_id_; }
  /// Whether the template writes `end_id` only in the next turn, or after its loop.
  bool ends_late() const { return ends_late_; }
  /// The tokens that the template puts between turns. DeepSeek's tokenizer does not mark them as special.
  const std::set<std::int32_t>& turn_ids() const { return turn_ids_; }

  /// Renders `messages`, which are some of `input`'s. `asks_for_reply` is `add_generation_prompt`.
  jinja::Text render(const ChatInput& input, jinja::Entries messages, bool asks_for_reply,
                     std::optional<bool> thinking) const;
  /// The generation prompt after the first `count` messages. Empty if the template refuses them.
  std::string opening(const ChatInput& input, std::size_t count, std::optional<bool> thinking) const;
  /// The generation prompts after a user's message, with thinking off and on.
  const std::vector<std::string>& usual_openings() const { return usual_openings_; }

 private:
  /// A variable that turns thinking on and off.
  struct Switch {
    const char* name = "enable_thinking";
    jinja::Value on = jinja::Value::boolean(true), off = jinja::Value::boolean(false);
  };

  ChatInput sample(std::string_view messages, const TemplateTraits& traits = {}) const;
  /// Empty if the template refuses the chat.
  std::string attempt(const ChatInput& input, bool asks_for_reply, std::optional<bool> thinking = {}) const;
  void learn_turns();
  void learn_thinking();
  void learn_calls();
  void learn_call_reasoning();

  std::string source_, origin_;
  Tokenizer tokenizer_;
  jinja::Node root_;
  bool for_tools_, has_marks_, ends_late_ = false;
  TemplateTraits traits_;
  Switch switch_;
  std::set<std::int32_t> turn_ids_;
  std::optional<std::int32_t> end_id_;
  std::vector<std::string> usual_openings_;
};

}  // namespace tessera::detail
