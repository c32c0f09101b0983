#include "text/tokenizer/chat_encoder.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/hash.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {

/// One chat under one template. It is rendered a few times at most, however many turns it has.
class ChatEncoder::Rendering {
 public:
  Rendering(const Format& format, const Chat& chat, const ChatOptions& options)
      : format_(format), layout_(format.layout), chat_(chat), input_(chat, layout_.traits()), options_(options) {}

  Ids prompt() const {
    const jinja::Text text = render(input_.turns().size(), true);
    for (const ChatPart& part : missing_from(text)) {
      if (part.message >= 0 && input_.turns()[part.message].role == "system") refuse_missing(part);
    }
    return format_.tokens.encode(guarded(text).view());
  }

  ScoredIds supervised() {
    const std::optional<std::size_t> last = input_.last_taught();
    if (!last) return context_alone();
    const jinja::Text text = guarded(with_unplaced_reasoning(whole_text(*last)));
    return format_.tokens.encode(text.view(), replies_in(text).scores());
  }

 private:
  jinja::Text render(std::size_t count, bool asks_for_reply) const {
    return layout_.render(input_, input_.messages(count), asks_for_reply, options_.thinking);
  }

  jinja::Text guarded(const jinja::Text& text) const {
    return options_.special_tokens ? text : format_.tokens.guarded(text, input_);
  }

  std::vector<ChatPart> missing_from(const jinja::Text& text) const {
    std::vector<ChatPart> missing = input_.missing_from(text);
    // A system message such as "/no_think" is only a switch for the template.
    std::erase_if(missing, [&](const ChatPart& part) {
      if (part.kind != ChatPart::Kind::content || input_.turns()[part.message].role != "system") return false;
      const std::string& content = chat_.messages.items[part.message]["content"].text;
      return content.starts_with('/') && layout_.mentions(jinja::without_trailing_space(content));
    });
    return missing;
  }

  [[noreturn]] void refuse_missing(const ChatPart& part) const {
    const std::string& origin = layout_.origin();
    const int number = part.message + 1;
    switch (part.kind) {
      case ChatPart::Kind::tool:
        refuse(origin, R"(leaves out the row's "tools"; describe them in a system message, or use another template)");
      case ChatPart::Kind::document:
        refuse(origin, R"(leaves out the row's "documents"; put them in a message, or use another template)");
      case ChatPart::Kind::call:
      case ChatPart::Kind::arguments:
        refuse(origin, "leaves out a message's tool_calls, so they cannot be taught (message {})", number);
      case ChatPart::Kind::reasoning:
        refuse(origin, "leaves out the reasoning of message {}{}, so it cannot be taught", number,
               options_.thinking == false ? " with --no-think" : "");
      default:
        refuse(origin, "leaves out the content of message {}, whose role is {}{}", number,
               input_.turns()[part.message].role,
               chat_.messages.items[part.message]["tool_calls"] ? " and which also has tool_calls" : "");
    }
  }

  ChatReplies replies_in(const jinja::Text& text) {
    // The opening depends on who spoke last, so it is looked up once for each role.
    return {text, input_, format_.tokens, format_.ends, [this](std::size_t message) {
              const auto [known, is_new] = openings_.try_emplace(message > 0 ? input_.turns()[message - 1].role : "");
              if (is_new) known->second = layout_.opening(input_, message, options_.thinking);
              std::vector<std::string> all = layout_.usual_openings();
              all.insert(all.begin(), known->second);
              return all;
            }};
  }

  /// The ids of a chat without replies, all masked. A template may refuse such a chat, which must not fail its file.
  ScoredIds context_alone() const try {
    const Ids ids = format_.tokens.encode(guarded(render(input_.turns().size(), false)).view());
    return {ids, std::vector<bool>(ids.size())};
  } catch (const InputError&) {
    return {};
  }

  /// Some templates put reasoning within their `{% generation %}` marks only with thinking on.
  bool has_unmarked_reasoning(const jinja::Text& text) const {
    return layout_.has_marks() && std::ranges::any_of(text.runs(), [&](const jinja::Text::Run& run) {
             const jinja::Origin& origin = run.origin;
             return origin.part >= 0 && !origin.generated &&
                    input_.parts()[origin.part].kind == ChatPart::Kind::reasoning &&
                    input_.turns()[origin.message].in_loss;
           });
  }

  /// The template's rendering if that has all of the chat, and otherwise the nearest rendering that does.
  jinja::Text whole_text(std::size_t last) {
    jinja::Text text = render(input_.turns().size(), false);
    if (!options_.thinking && has_unmarked_reasoning(text)) {
      options_.thinking = true;
      text = render(input_.turns().size(), false);
    }
    std::vector<ChatPart> missing = missing_from(text);
    if (missing.empty()) return text;
    const auto lacks_reasoning = [&] {
      return std::ranges::count(missing, ChatPart::Kind::reasoning, &ChatPart::kind) > 0;
    };

    // Templates write reasoning only with thinking on, or only in the last message. What follows it is not scored.
    if (lacks_reasoning()) options_.thinking = options_.thinking.value_or(true);
    text = render(last + 1, false);
    missing = missing_from(text);
    if (missing.empty()) return text;

    const std::optional<jinja::Text> asked = as_if_asked(last, lacks_reasoning());
    if (asked) missing = missing_from(*asked);
    if (!asked || !missing.empty()) refuse_missing(missing[0]);
    return *asked;
  }

  /// The prompt for the last reply and then that reply, as a model sees and writes them. DeepSeek's templates cut the
  /// reasoning from every reply, and some of Mistral's write the system message only in a prompt.
  std::optional<jinja::Text> as_if_asked(std::size_t last, bool adds_reasoning) {
    const std::optional<ChatInput::Reasoning>& reasoning = input_.reasoning();
    const bool lacks_reasoning = adds_reasoning && reasoning;
    jinja::Entries messages = input_.messages(last + 1);
    if (lacks_reasoning) messages.back().value = reasoning->bare_reply;
    const jinja::Text answered = layout_.render(input_, std::move(messages), false, options_.thinking);
    const std::optional<ChatReplies::Span> preamble = replies_in(answered).preamble(last);
    if (!preamble || last == 0) return std::nullopt;

    jinja::Text text = render(last, true);
    std::size_t start = preamble->start;
    if (lacks_reasoning) {
      if (!append_reasoning(text, *reasoning, last)) return std::nullopt;
      // The template may have written an empty reasoning of its own.
      const std::string_view own = answered.view().substr(start, preamble->end - start);
      if (const std::size_t tag = own.rfind(reasoning_closes); tag != std::string_view::npos)
        start = preamble->end - jinja::without_leading_space(own.substr(tag + reasoning_closes.size())).size();
    }
    text.append(answered, start, answered.size());
    return text;
  }

  /// Appends the reasoning to `prompt`. False if the prompt has closed the reasoning already.
  bool append_reasoning(jinja::Text& prompt, const ChatInput::Reasoning& reasoning, std::size_t reply) const {
    const std::string_view end = jinja::without_trailing_space(prompt.view());
    if (end.ends_with(reasoning_closes)) return false;
    const bool is_open = end.ends_with(reasoning_opens), has_lines = !is_open || prompt.view().ends_with('\n');
    jinja::Text added(is_open ? "" : "<think>\n");
    added.append(reasoning.text);
    added.append(reasoning.closing_tag.size() > 0 ? reasoning.closing_tag
                                                  : jinja::Text(has_lines ? "\n</think>\n\n" : reasoning_closes));
    append_to_reply(prompt, added, reply);
    return true;
  }

  /// Appends `added` as if the template had written it in the turn of `reply`.
  void append_to_reply(jinja::Text& text, const jinja::Text& added, std::size_t reply) const {
    for (auto [start, stop, origin] : added.runs()) {
      origin.turn = static_cast<std::int32_t>(reply);
      origin.generated = layout_.has_marks();
      text.append(added.view().substr(start, stop - start), origin);
    }
  }

  /// Llama's and Mistral's templates write no content beside a call, so the reasoning is put where the reply starts.
  jinja::Text with_unplaced_reasoning(jinja::Text text) {
    if (input_.unplaced_reasoning().empty()) return text;
    const ChatReplies replies = replies_in(text);
    jinja::Text result;
    std::size_t copied = 0;
    for (const auto& [reply, reasoning] : input_.unplaced_reasoning()) {
      const std::optional<ChatReplies::Span> preamble = replies.preamble(reply);
      if (!preamble || preamble->start < copied)
        refuse_missing({ChatPart::Kind::reasoning, static_cast<std::int32_t>(reply)});
      result.append(text, copied, preamble->start);
      append_to_reply(result, reasoning, reply);
      copied = preamble->start;
    }
    result.append(text, copied, text.size());
    return result;
  }

  const Format& format_;
  const ChatTemplate& layout_;
  const Chat& chat_;
  ChatInput input_;
  ChatOptions options_;
  std::map<std::string, std::string> openings_;
};

ChatEncoder::Format::Format(const TemplateSource& source, const Tokenizer& tokenizer, bool for_tools)
    : layout(source, tokenizer, for_tools),
      tokens(tokenizer, layout.turn_ids()),
      ends{.come_late = layout.ends_late()} {
  for (const std::optional<std::int32_t> id : {layout.end_id(), tokenizer.end_id()}) {
    if (id) ends.ids.push_back(*id);
  }
}

ChatEncoder::ChatEncoder(const TemplateSources& sources, const Tokenizer& tokenizer) {
  for (const auto& source : {sources.usual, sources.tool_use})
    fingerprint_ = hash_text(hash_step(fingerprint_, source ? 1 : 0), source ? source->text : "");
  if (sources.usual) usual_.emplace(*sources.usual, tokenizer, false);
  if (!sources.tool_use) return;
  tool_use_origin_ = sources.tool_use->origin;
  try {
    tool_use_.emplace(*sources.tool_use, tokenizer, true);
  } catch (const InputError& error) {
    tool_use_fault_ = error.what();
  }
}

const ChatEncoder::Format& ChatEncoder::format_for(const Chat& chat) const {
  if (chat.tools && tool_use_fault_) throw InputError(*tool_use_fault_);
  if (chat.tools && tool_use_) return *tool_use_;
  if (!usual_) refuse(tool_use_origin_, "is for chats with tools, and the model has no other template");
  return *usual_;
}

Ids ChatEncoder::prompt(const Chat& chat, const ChatOptions& options) const try {
  return Rendering(format_for(chat), chat, options).prompt();
} catch (const jinja::Fault& fault) {
  throw InputError(fault.what());
}

ScoredIds ChatEncoder::supervised(const Chat& chat, const ChatOptions& options) const try {
  return Rendering(format_for(chat), chat, options).supervised();
} catch (const jinja::Fault& fault) {
  throw InputError(fault.what());
}

std::optional<std::int32_t> ChatEncoder::end_id() const {
  return usual_ ? usual_->layout.end_id() : tool_use_ ? tool_use_->layout.end_id() : std::nullopt;
}

}  // namespace tessera::detail
