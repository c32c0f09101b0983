#include "text/tokenizer/chat_template.hpp"

#include <algorithm>
#include <utility>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

constexpr std::string_view sample_question = R"({"role": "user", "content": "a"})";

template <class Test>
bool has_jinja_node(const jinja::Node& node, const Test& test) {
  return test(node) ||
         std::ranges::any_of(node.children, [&](const jinja::Node& child) { return has_jinja_node(child, test); });
}

bool has_text(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

/// A question, and a reply that has `members` and a call.
std::string sample_with_call(std::string_view members, std::string_view arguments) {
  return fmt::format(R"({}, {{"role": "assistant", {}, "tool_calls": [
      {{"id": "123456789", "type": "function", "function": {{"name": "f", "arguments": {}}}}}]}})",
                     sample_question, members, arguments);
}

}  // namespace

ChatTemplate::ChatTemplate(const TemplateSource& source, Tokenizer tokenizer, bool for_tools)
    : source_(source.text),
      origin_(source.origin),
      tokenizer_(std::move(tokenizer)),
      root_(jinja::parse(source_, origin_)),
      for_tools_(for_tools),
      has_marks_(has_jinja_node(root_, [](const auto& node) { return node.kind == jinja::Node::Kind::generation; })) {
  traits_.knows_developer = has_jinja_node(root_, [](const auto& node) { return node.value.view() == "developer"; });
  learn_turns();
  learn_thinking();
  learn_calls();
  if (!traits_.knows_reasoning) learn_call_reasoning();
}

jinja::Text ChatTemplate::render(const ChatInput& input, jinja::Entries messages, bool asks_for_reply,
                                 std::optional<bool> thinking) const try {
  jinja::Entries variables = input.variables();
  for (const auto& [name, text] : tokenizer_.parts().named)
    jinja::set_entry(variables, name, jinja::Value::string(text));
  if (thinking) jinja::set_entry(variables, switch_.name, *thinking ? switch_.on : switch_.off);
  jinja::set_entry(variables, "messages", jinja::Value::list(std::move(messages)));
  jinja::set_entry(variables, "add_generation_prompt", jinja::Value::boolean(asks_for_reply));
  jinja::Text text = without_marks(jinja::render(root_, std::move(variables), origin_));
  if (find_invalid_utf8(text.view()) != std::string_view::npos) refuse(origin_, "made a text that is not UTF-8");
  return text;
} catch (const jinja::Fault& fault) {
  throw InputError(fault.what());
}

std::string ChatTemplate::opening(const ChatInput& input, std::size_t count, std::optional<bool> thinking) const try {
  const jinja::Text prompt = render(input, input.messages(count), true, thinking);
  const jinja::Text unasked = render(input, input.messages(count), false, thinking);
  // Some templates write the opening unasked, or end a chat in another way. It is then all that follows the last turn.
  const bool is_added = prompt.size() > unasked.size() && prompt.view().starts_with(unasked.view());
  std::size_t start = is_added ? unasked.size() : 0;
  for (const auto& [first, end, origin] : prompt.runs()) {
    if (origin.part >= 0 || (origin.turn >= 0 && !is_added)) start = std::max<std::size_t>(start, end);
  }
  // Each reply is searched for the opening, and only its end matters.
  constexpr std::size_t max_bytes = 512;
  if (prompt.size() - start > max_bytes) start = character_start(prompt.view(), prompt.size() - max_bytes);
  return std::string(prompt.view().substr(start));
} catch (const InputError&) {
  return "";
}

ChatInput ChatTemplate::sample(std::string_view messages, const TemplateTraits& traits) const {
  constexpr std::string_view tools = R"([{"type": "function", "function": {"name": "f", "description": "d",
      "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "d"}}, "required": []}}}])";
  return {{Json::parse(fmt::format("[{}]", messages), "sample"), for_tools_ ? Json::parse(tools, "sample") : Json()},
          traits};
}

std::string ChatTemplate::attempt(const ChatInput& input, bool asks_for_reply, std::optional<bool> thinking) const try {
  return std::string(render(input, input.messages(input.turns().size()), asks_for_reply, thinking).view());
} catch (const InputError&) {
  return "";
}

void ChatTemplate::learn_turns() {
  const TokenizerParts& parts = tokenizer_.parts();
  const ChatInput chat = sample(fmt::format(R"({0}, {{"role": "assistant", "content": "b"}}, {0})", sample_question));
  Ids ids;
  parts.encode(render(chat, chat.messages(3), true, {}).view(), true, ids);
  for (const std::int32_t id : ids) {
    // Replies may have their reasoning between such tokens.
    if (!has_text(parts.tokens[id].bytes, "think")) turn_ids_.insert(id);
  }
  const jinja::Text answered = render(chat, chat.messages(2), false, {});
  std::size_t reply_end = answered.size();
  for (const auto& [start, end, origin] : answered.runs()) {
    if (origin.message == 1 && chat.parts()[origin.part].kind == ChatPart::Kind::content) reply_end = end;
  }
  ids.clear();
  parts.encode(answered.view().substr(reply_end), true, ids);
  const auto end = std::ranges::find_if(ids, [&](std::int32_t id) { return tokenizer_.is_special(id); });
  if (end == ids.end()) return;
  end_id_ = *end;
  const std::size_t place = answered.view().find(parts.tokens[*end].bytes, reply_end);
  ends_late_ = place < answered.size() && answered.origin_at(place).turn != 1;
}

void ChatTemplate::learn_thinking() {
  const ChatInput question = sample(sample_question);
  const Switch known[] = {
      {}, {"thinking"}, {"thinking_mode", jinja::Value::string("thinking"), jinja::Value::string("chat")}};
  // A template may use such a name for a variable of its own, so the switch is the one that changes the prompt.
  const bool has_switch = std::ranges::any_of(known, [&](const Switch& candidate) {
    switch_ = candidate;
    return mentions(candidate.name) && attempt(question, true, true) != attempt(question, true, false);
  });
  if (!has_switch) switch_ = {};
  usual_openings_ = {opening(question, 1, false), opening(question, 1, true)};

  const auto shows_reasoning = [&](std::string_view members) {
    const ChatInput chat = sample(fmt::format(R"({}, {{"role": "assistant", {}}})", sample_question, members));
    return has_text(attempt(chat, false, true), "reasoned thus");
  };
  traits_.knows_reasoning = shows_reasoning(R"("content": "b", "reasoning_content": "reasoned thus")") ||
                            !shows_reasoning(R"("content": "<think>reasoned thus</think>b")");
}

void ChatTemplate::learn_calls() {
  // The rendering's size, or 0 if it lacks the call. Python writes a dict with apostrophes, and a string that is made
  // JSON again has backslashes.
  const auto written = [&](std::string_view arguments, bool wants_no_content) -> std::size_t {
    const std::string text =
        attempt(sample(sample_with_call(R"("content": "")", arguments), {.wants_no_content = wants_no_content}), false);
    const bool has_call =
        has_text(text, "its value") && !has_text(text, "'its value'") && !has_text(text, "its value\\\"");
    return has_call ? text.size() : 0;
  };
  std::size_t shortest = std::string::npos;
  for (const bool wants_no_content : {false, true}) {
    const std::size_t strings = written(R"("{\"key\": \"its value\"}")", wants_no_content);
    const std::size_t objects = written(R"({"key": "its value"})", wants_no_content);
    // Some templates give an empty content a turn of its own.
    const std::size_t size = std::max(strings, objects);
    if (size == 0 || size >= shortest) continue;
    shortest = size;
    traits_.nests_calls = true;
    traits_.takes_argument_strings = strings > 0;
    traits_.takes_argument_objects = objects > 0;
    traits_.wants_no_content = wants_no_content;
  }
}

void ChatTemplate::learn_call_reasoning() {
  TemplateTraits as_given = traits_;
  as_given.knows_reasoning = true;
  const auto shows_reasoning = [&](std::string_view members) {
    const std::string text =
        attempt(sample(sample_with_call(members, R"({"key": "its value"})"), as_given), false, true);
    return has_text(text, "reasoned thus") && has_text(text, "its value");
  };
  if (shows_reasoning(R"("content": "", "reasoning_content": "reasoned thus")")) {
    traits_.call_reasoning = TemplateTraits::CallReasoning::in_its_key;
  } else if (!shows_reasoning(R"("content": "<think>reasoned thus</think>")")) {
    traits_.call_reasoning = TemplateTraits::CallReasoning::nowhere;
  }
  const ChatInput earlier = sample(
      fmt::format(R"({0}, {{"role": "assistant", "content": "<think>reasoned thus</think>b"}}, {0})", sample_question));
  traits_.keeps_earlier_tags = has_text(attempt(earlier, true), "reasoned thus");
}

}  // namespace tessera::detail
