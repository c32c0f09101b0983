#include "text/tokenizer/chat_input.hpp"

#include <algorithm>

#include "runtime/refuse.hpp"
#include "text/tokenizer/parts.hpp"

namespace tessera::detail {
namespace {

std::size_t size_without_spaces(std::string_view text) {
  std::size_t size = 0;
  while (!text.empty()) {
    const Character next = first_character(text);
    size += jinja::is_python_space(next.code) ? 0 : next.size;
    text.remove_prefix(next.size);
  }
  return size;
}

/// A reply's content, with its reasoning between tags. Each tag has the white space around it.
struct TaggedContent {
  std::string_view opening_tag, reasoning, closing_tag, answer;
};

/// Whether a closing tag between these two texts is only quoted, and closes nothing.
bool is_quoted_tag(std::string_view before, std::string_view after) {
  if (before.empty()) return after.starts_with(' ');
  bool is_in_code = false;
  for (std::size_t at = before.find("```"); at != std::string_view::npos; at = before.find("```", at + 3))
    is_in_code = !is_in_code;
  const auto follows = [&](std::initializer_list<std::string_view> marks) {
    return std::ranges::any_of(marks, [&](std::string_view mark) { return before.ends_with(mark); });
  };
  // A reasoning may itself end with a quotation, and a new line then follows its tag.
  return is_in_code || before.find(reasoning_opens) != std::string_view::npos ||
         follows({" ", "\t", "(", "[", "“", "‘", "«", "「"}) ||
         (follows({"`", "\"", "'", "*"}) && !after.starts_with('\n'));
}

/// Splits a reply at its reasoning tags. Data for models whose prompt ends with the opening tag often lacks that tag.
std::optional<TaggedContent> split_at_tags(std::string_view content, bool needs_opening_tag) {
  std::string_view rest = jinja::without_leading_space(content);
  const bool opens = rest.starts_with(reasoning_opens);
  if (opens) rest = jinja::without_leading_space(rest.substr(reasoning_opens.size()));
  const std::size_t close = rest.find(reasoning_closes);
  if (close == std::string_view::npos || (needs_opening_tag && !opens)) return std::nullopt;
  if (!opens && is_quoted_tag(rest.substr(0, close), rest.substr(close + reasoning_closes.size()))) return std::nullopt;
  const std::string_view reasoning = jinja::without_trailing_space(rest.substr(0, close));
  const std::string_view answer = jinja::without_leading_space(rest.substr(close + reasoning_closes.size()));
  return TaggedContent{content.substr(0, content.size() - rest.size()), reasoning,
                       rest.substr(reasoning.size(), rest.size() - reasoning.size() - answer.size()), answer};
}

/// Hides closing tags with a byte that no text has, since templates drop all that precedes one as reasoning.
jinja::Text with_hidden_tags(std::string_view text, const jinja::Origin& origin) {
  jinja::Text result;
  for (std::size_t tag = text.find(reasoning_closes); tag != std::string_view::npos;
       tag = text.find(reasoning_closes)) {
    result.append(text.substr(0, tag + 1), origin);
    result.append({&token_guard, 1}, origin);
    text.remove_prefix(tag + 1);
  }
  result.append(text, origin);
  return result;
}

}  // namespace

std::optional<std::string_view> reasoning_in_content(std::string_view content) {
  const std::optional<TaggedContent> tagged = split_at_tags(content, false);
  return tagged ? std::optional(tagged->reasoning) : std::nullopt;
}

Chat Chat::of(const std::vector<Message>& messages) {
  Chat chat;
  for (const auto& [role, content] : messages) {
    if (find_invalid_utf8(role + content) != std::string_view::npos) throw InputError("a message is not UTF-8 text");
    Json& message = chat.messages.items.emplace_back(Json::object());
    message.add("role", Json::string(role));
    message.add("content", Json::string(content));
  }
  return chat;
}

ChatInput::ChatInput(const Chat& chat, const TemplateTraits& traits) try : traits_(traits) {
  for (const Json& message : chat.messages.items) {
    const std::string& role = message["role"].text;
    const bool in_loss =
        role == "assistant" && turns_.size() >= chat.first_scored && message["weight"].as_number() != 0.0;
    if (in_loss) last_in_loss_ = turns_.size();
    turns_.push_back({role == "developer" && !traits.knows_developer ? "system" : role, in_loss});
  }
  for (const Json& message : chat.messages.items)
    messages_.push_back({"", message_value(message, static_cast<std::int32_t>(messages_.size()))});

  jinja::Entries tools;
  for (const Json& tool : chat.tools.items)
    tools.push_back({"", jinja::Value::from(tool, add_part(ChatPart::Kind::tool, -1, "tool"))});
  variables_ = {{"tools", tools.empty() ? jinja::Value::none() : jinja::Value::list(std::move(tools))},
                {"documents", jinja::Value::none()}};
  for (const Json& variable : chat.variables.items) {
    const bool has_documents = variable.key == "documents" && !variable.items.empty();
    const jinja::Origin origin =
        has_documents ? add_part(ChatPart::Kind::document, -1, "document") : add_part(ChatPart::Kind::label, -1);
    jinja::set_entry(variables_, variable.key, jinja::Value::from(variable, origin));
  }
} catch (const jinja::Fault& fault) {
  throw InputError(fault.what());
}

jinja::Origin ChatInput::add_part(ChatPart::Kind kind, std::int32_t message, std::string_view text) {
  parts_.push_back({kind, message, size_without_spaces(text)});
  return {static_cast<std::int32_t>(parts_.size() - 1), message};
}

Json ChatInput::in_template_form(const Json& arguments, std::int32_t index) const {
  if (arguments.kind != Json::Kind::string) {
    if (traits_.takes_argument_objects) return arguments;
    return Json::string(std::string(jinja::json_of(jinja::Value::from(arguments)).view()));
  }
  if (traits_.takes_argument_strings) return arguments;
  if (size_without_spaces(arguments.text) == 0) return Json::object();
  const std::string where = fmt::format("message {}: a call's \"arguments\"", index + 1);
  Json parsed = Json::parse_line(arguments.text, where);
  if (parsed.kind != Json::Kind::object) refuse(where, "{} is not an object", parsed.excerpt());
  return parsed;
}

jinja::Value ChatInput::call_value(Json call, std::int32_t index) {
  if (traits_.nests_calls && !call["function"]) {
    Json function = Json::object();
    for (const char* key : {"name", "arguments"}) {
      if (call[key]) function.add(key, call[key]);
    }
    std::erase_if(call.items, [&](const Json& member) { return function.find(member.key) != nullptr; });
    call.set("function", std::move(function));
  }
  if (call["function"] && !call["type"]) call.set("type", Json::string("function"));

  const Json& function = call["function"] ? call["function"] : call;
  // The braces and keys of a call that is written whole start the reply, so they are no label.
  const jinja::Origin whole = add_part(ChatPart::Kind::call, index);
  jinja::Value value = jinja::Value::from(function, whole);
  jinja::Entries members = value.entries ? *value.entries : jinja::Entries();
  const std::string& name = function["name"].text;
  jinja::set_entry(members, "name", jinja::Value::string(name, add_part(ChatPart::Kind::call, index, name)));
  const Json given = function["arguments"] ? function["arguments"] : Json::object();
  const bool is_empty = given.items.empty() && given.text.find_first_not_of("{} \t\n") == std::string::npos;
  jinja::set_entry(members, "arguments",
                   jinja::Value::from(in_template_form(given, index),
                                      add_part(ChatPart::Kind::arguments, index, is_empty ? "" : "some")));
  value = jinja::Value::container(jinja::Value::Kind::dict, std::move(members), whole);
  if (&function == &call) return value;
  members = *jinja::Value::from(call, whole).entries;
  jinja::set_entry(members, "function", value);
  return jinja::Value::container(jinja::Value::Kind::dict, std::move(members), whole);
}

jinja::Value ChatInput::message_value(const Json& message, std::int32_t index) {
  using Kind = ChatPart::Kind;
  const jinja::Origin label = add_part(Kind::label, index);
  const bool is_reply = turns_[index].role == "assistant", is_last = last_in_loss_ == static_cast<std::size_t>(index);
  jinja::Entries members, calls;
  for (const Json& call : message["tool_calls"].items) calls.push_back({"", call_value(call, index)});
  for (const Json& member : message.items) {
    if (std::ranges::count(reasoning_keys, member.key) > 0) continue;
    members.push_back({member.key, member.key == "content"      ? jinja::Value()
                                   : member.key == "tool_calls" ? jinja::Value::list(calls)
                                                                : jinja::Value::from(member, label)});
  }
  jinja::set_entry(members, "role", jinja::Value::string(turns_[index].role, add_part(Kind::role, index)));
  const auto with_content = [&](jinja::Text content) {
    const bool is_none = content.size() == 0 && !calls.empty() && traits_.wants_no_content;
    jinja::set_entry(members, "content", is_none ? jinja::Value::none() : jinja::Value::string(std::move(content)));
    return jinja::Value::container(jinja::Value::Kind::dict, members, label);
  };

  const auto key = std::ranges::find_if(reasoning_keys, [&](const char* name) { return !message[name].text.empty(); });
  const bool has_field = key != std::end(reasoning_keys);
  const std::string_view content = message["content"].text;
  std::optional<TaggedContent> tagged = is_reply && !has_field ? split_at_tags(content, !is_last) : std::nullopt;
  const std::string_view answer = tagged ? tagged->answer : content;
  const jinja::Text answer_text = with_hidden_tags(answer, add_part(Kind::content, index, answer));
  if (!tagged && !has_field) return with_content(answer_text);

  const std::string_view reasoning = tagged ? tagged->reasoning : message[*key].text;
  const jinja::Origin origin = add_part(Kind::reasoning, index, reasoning);
  const jinja::Text trimmed(jinja::without_leading_space(jinja::without_trailing_space(reasoning)), origin);
  if (is_last) reasoning_ = {trimmed, jinja::Text(tagged ? tagged->closing_tag : "", label), with_content(answer_text)};
  using Place = TemplateTraits::CallReasoning;
  const Place place = calls.empty() ? Place::as_others : traits_.call_reasoning;
  if ((has_field && traits_.knows_reasoning) || place == Place::in_its_key) {
    for (const char* name : reasoning_keys) jinja::set_entry(members, name, jinja::Value::string(reasoning, origin));
    return with_content(answer_text);
  }
  jinja::Text whole(tagged ? tagged->opening_tag : "<think>\n", label);
  whole.append(trimmed);
  whole.append(tagged ? tagged->closing_tag : "\n</think>\n\n", label);
  if (place == Place::nowhere) {
    if (traits_.keeps_earlier_tags && last_in_loss_ > static_cast<std::size_t>(index))
      unplaced_reasoning_.emplace(index, std::move(whole));
    return with_content(answer_text);
  }
  whole.append(answer_text);
  return with_content(std::move(whole));
}

jinja::Entries ChatInput::messages(std::size_t count) const {
  return {messages_.begin(), messages_.begin() + static_cast<std::ptrdiff_t>(count)};
}

std::vector<ChatPart> ChatInput::missing_from(const jinja::Text& rendering) const {
  std::vector<std::size_t> written(parts_.size());
  for (const auto& [start, end, origin] : rendering.runs()) {
    if (origin.part >= 0) written[origin.part] += size_without_spaces(rendering.view().substr(start, end - start));
  }
  const auto last = static_cast<std::int32_t>(last_in_loss_.value_or(turns_.size()));
  std::vector<ChatPart> missing;
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    const ChatPart& part = parts_[i];
    if (part.message > last || (part.kind == ChatPart::Kind::reasoning && part.message != last)) continue;
    // Templates edit what is not trained on: they remove switches such as /think, and reformat arguments.
    const bool needs_all = part.message >= 0 && turns_[part.message].in_loss && part.kind != ChatPart::Kind::arguments;
    if (written[i] < (needs_all ? part.size : std::min<std::size_t>(part.size, 1))) missing.push_back(part);
  }
  return missing;
}

jinja::Text without_marks(const jinja::Text& rendering) {
  jinja::Text result;
  for (std::size_t start = 0; start < rendering.size();) {
    const std::size_t end = std::min(rendering.view().find(token_guard, start), rendering.size());
    result.append(rendering, start, end);
    start = end + 1;
  }
  return result;
}

}  // namespace tessera::detail
