#pragma once
// A chat as the values that a template reads. Each piece of it is numbered, so that it can be found in the rendering.

#include <functional>
#include <map>
#include <optional>

#include "tessera/text/chat.hpp"
#include "text/jinja/value.hpp"

namespace tessera::detail {

inline constexpr std::string_view reasoning_opens = "<think>", reasoning_closes = "</think>";
/// The keys under which data sets and templates keep a message's reasoning.
inline constexpr const char* reasoning_keys[] = {"reasoning_content", "thinking", "reasoning"};

/// A chat as a row of JSON Lines has it, with whatever its messages hold for the template.
struct Chat {
  Json messages = Json::array();
  Json tools{};
  Json variables = Json::object();  ///< Further variables for the template.
  std::size_t first_scored = 0;     ///< Replies before this message are only context.

  static Chat of(const std::vector<tessera::Message>& messages);  // `detail` has another Message.
};

/// The forms in which a template takes what a chat says.
struct TemplateTraits {
  bool knows_developer = false;  ///< If not, the role "developer" becomes "system".
  bool knows_reasoning = true;   ///< If not, reasoning becomes the start of the content, between tags.
  /// Where the reasoning of a reply with tool calls goes, if the template knows no reasoning in other replies.
  enum class CallReasoning : std::uint8_t { as_others, in_its_key, nowhere } call_reasoning = CallReasoning::as_others;
  bool keeps_earlier_tags = false;  ///< Whether it leaves reasoning in the content of earlier replies.
  bool nests_calls = false;         ///< Whether it reads a call's name and arguments under "function".
  bool takes_argument_strings = true, takes_argument_objects = true;
  bool wants_no_content = false;  ///< Whether a reply with only tool calls needs its content to be none.
};

struct ChatPart {
  /// A `label` is whatever a template may leave out: ids, names, and the tags around reasoning.
  enum class Kind : std::uint8_t { role, label, content, reasoning, call, arguments, tool, document };

  Kind kind = Kind::label;
  std::int32_t message = -1;
  std::size_t size = 0;  ///< Its bytes, without white space.
};

class ChatInput {
 public:
  struct Turn {
    std::string role;
    bool in_loss = false;
  };

  /// The reasoning of the last reply that is trained on.
  struct Reasoning {
    jinja::Text text;
    jinja::Text closing_tag;  ///< With the white space around it, if the content had it.
    jinja::Value bare_reply;  ///< The message without the reasoning.
  };

  /// Throws an `InputError` for what the template has no form for.
  ChatInput(const Chat& chat, const TemplateTraits& traits);

  const std::vector<Turn>& turns() const { return turns_; }
  const std::vector<ChatPart>& parts() const { return parts_; }
  std::optional<std::size_t> last_taught() const { return last_in_loss_; }
  const std::optional<Reasoning>& reasoning() const { return reasoning_; }
  /// The first `count` messages, as template values.
  jinja::Entries messages(std::size_t count) const;
  /// The template's other variables, such as `tools`.
  const jinja::Entries& variables() const { return variables_; }

  /// The parts that `rendering` should have but lacks, up to the last reply that is trained on. Templates may leave out
  /// the reasoning of earlier replies, as they do at inference.
  std::vector<ChatPart> missing_from(const jinja::Text& rendering) const;
  /// The reasoning of earlier replies with calls, between tags, if the template keeps that of other replies but has no
  /// place for theirs.
  const std::map<std::size_t, jinja::Text>& unplaced_reasoning() const { return unplaced_reasoning_; }

 private:
  jinja::Origin add_part(ChatPart::Kind kind, std::int32_t message, std::string_view text = "");
  jinja::Value message_value(const Json& message, std::int32_t index);
  jinja::Value call_value(Json call, std::int32_t index);
  Json in_template_form(const Json& arguments, std::int32_t index) const;

  TemplateTraits traits_;
  std::vector<Turn> turns_;
  std::vector<ChatPart> parts_;
  jinja::Entries messages_, variables_;
  std::optional<std::size_t> last_in_loss_;
  std::optional<Reasoning> reasoning_;
  std::map<std::size_t, jinja::Text> unplaced_reasoning_;
};

/// The reasoning with which the content of a last reply starts, if it does.
std::optional<std::string_view> reasoning_in_content(std::string_view content);

/// Removes from a rendering the marks that kept the template from cutting a text at a quoted `</think>`.
jinja::Text without_marks(const jinja::Text& rendering);

}  // namespace tessera::detail
