#include "io/data/json_rows.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/data/tool_rows.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

/// Some templates look through all the messages for each one.
constexpr std::size_t max_chat_messages = 4096;

/// A `weight` or a `train`. Nothing if it is neither yes nor no.
std::optional<bool> flag_of(const Json& value) {
  const std::string word = lower_case(value.text);
  if (word == "false" || word == "0" || value.as_number() == 0.0) return false;
  if (!value || word == "true" || word == "1" || value.as_number() == 1.0) return true;
  return std::nullopt;
}

bool is_trained_on(const Json& reply, const std::string& where) {
  bool is_trained = true;
  for (const char* key : {"weight", "train"}) {
    const std::optional<bool> flag = flag_of(reply[key]);
    if (!flag)
      refuse(where, "its \"{}\" is {}, and only 0, 1, false and true are implemented", key, reply[key].excerpt());
    is_trained &= *flag;
  }
  return is_trained;
}

/// Empty if it has none.
std::string reasoning_of(const Json& message, const std::string& where) {
  std::string reasoning;
  for (const char* key : reasoning_keys) {
    const Json& value = message[key];
    if (value && value.kind != Json::Kind::string)
      refuse(where, "its \"{}\" is {}, not a string", key, value.excerpt());
    if (!value.text.empty() && !reasoning.empty() && value.text != reasoning)
      refuse(where, "has another reasoning beside its \"{}\", so it is not clear which to teach; keep one", key);
    if (reasoning.empty()) reasoning = value.text;
  }
  return reasoning;
}

/// A string, or a list of parts that are all text. Parts that are reasoning go to `reasoning`.
std::string content_of(const Json& message, bool may_be_absent, std::string& reasoning, const std::string& where) {
  const Json& content = message["content"];
  if (content.kind == Json::Kind::string || (!content && may_be_absent)) return content.text;
  const bool has_parts = content.kind == Json::Kind::array &&
                         (message["role"].text != "tool" || content.items.empty() || content.items[0]["text"]);
  // A tool's result may be any JSON.
  if (content && !has_parts && message["role"].text == "tool")
    return std::string(jinja::json_of(jinja::Value::from(content)).view());
  if (!has_parts) refuse(where, "its \"content\" is {}, not a string", content ? content.excerpt() : "missing");
  std::string text;
  for (const Json& part : content.items) {
    const std::string& type = part["type"].text;
    const bool reasons = message["role"].text == "assistant" && (type == "thinking" || type == "reasoning");
    const Json& words = reasons && part[type] ? part[type] : part["text"];
    if (words.kind != Json::Kind::string)
      refuse(where, "{} is not text, and multimodal input is not implemented", part.excerpt());
    (reasons ? reasoning : text) += words.text;
  }
  return text;
}

/// With one spelling for each thing that it says.
Json tidy_message(Json message, const Json& tools, const std::string& where) {
  const std::vector<std::string> roles{"system", "developer", "user", "assistant", "tool"};
  if (!message["role"]) refuse(where, "{} has no \"role\"", message.excerpt());
  if (message["role"].text == "function" || message["role"].text == "ipython")
    message.set("role", Json::string("tool"));
  const Json role = message["role"];
  if (std::ranges::count(roles, role.text) == 0)
    refuse(where, "the role {} is none of {}{}", role.excerpt(), fmt::join(roles, ", "),
           did_you_mean(role.text, roles));

  Json calls = calls_of_message(message, tools, where);
  std::string reasoning = reasoning_of(message, where);
  message.set("content",
              Json::string(content_of(message, !calls.items.empty() || !reasoning.empty(), reasoning, where)));
  if (role.text != "assistant" && (!calls.items.empty() || !reasoning.empty()))
    refuse(where, "has {}, which only the assistant can", reasoning.empty() ? "a call of a tool" : "reasoning");
  if (role.text == "assistant" && !is_trained_on(message, where)) message.set("weight", Json::integer(0));
  for (const char* key : reasoning_keys) message.set(key, {});
  if (!reasoning.empty()) message.set("reasoning_content", Json::string(std::move(reasoning)));
  message.set("function_call", {});
  message.set("tool_calls", calls.items.empty() ? Json() : std::move(calls));
  // Tables that are exported to JSON give every row every column.
  std::erase_if(message.items, [](const Json& member) { return !member; });
  return message;
}

Json message_with(const char* role, const Json& content) {
  Json message = Json::object();
  message.add("role", Json::string(role));
  message.add("content", content);
  return message;
}

void add_messages(const Json& list, const char* role_of_string, Chat& chat, const std::string& where) {
  if (list.kind == Json::Kind::string && role_of_string != nullptr)
    return chat.messages.items.push_back(message_with(role_of_string, list));
  if (list.kind != Json::Kind::array) refuse(where, "\"{}\" is {}, not a list of messages", list.key, list.excerpt());
  if (const std::size_t count = chat.messages.items.size() + list.items.size(); count > max_chat_messages)
    refuse(where, "has {} messages, and the limit is {}", count, max_chat_messages);
  for (const Json& message : list.items) {
    const std::string place = fmt::format("{}: message {}", where, chat.messages.items.size() + 1);
    chat.messages.items.push_back(tidy_message(message, chat.tools, place));
  }
}

/// A `system` column starts the chat, unless the chat starts with the same.
void add_system_column(const Json& system, Chat& chat, const std::string& where) {
  if (!system || chat.messages.items.empty()) return;
  Json message = tidy_message(message_with("system", system), {}, where + ": \"system\"");
  const Json& first = chat.messages.items[0];
  const std::string& text = message["content"].text;
  if (text.empty() ||
      ((first["role"].text == "system" || first["role"].text == "developer") && first["content"].text == text))
    return;
  chat.messages.items.insert(chat.messages.items.begin(), std::move(message));
  if (chat.first_scored > 0) ++chat.first_scored;
}

/// The reasoning of a completion that is a string is a column beside it. Some data sets use such a column as a switch.
std::string reasoning_column(const Json& row) {
  for (const char* key : reasoning_keys) {
    const std::string word = lower_case(row[key].text);
    const bool is_switch = word.empty() || word == "on" || word == "off" || word == "true" || word == "false";
    if (row[key].kind == Json::Kind::string && !is_switch) return row[key].text;
  }
  return "";
}

Chat chat_of_row(const Json& row, bool is_pair, const std::string& where) {
  Chat chat{.tools = tools_of_row(row, where)};
  if (is_pair) add_messages(row["prompt"], "user", chat, where);
  chat.first_scored = chat.messages.items.size();
  add_messages(row[is_pair ? "completion" : "messages"], is_pair ? "assistant" : nullptr, chat, where);
  if (const std::string reasoning = reasoning_column(row);
      is_pair && row["completion"].kind == Json::Kind::string && !reasoning.empty())
    chat.messages.items.back().add("reasoning_content", Json::string(reasoning));
  add_system_column(row["system"], chat, where);

  const Json& options = row["chat_template_kwargs"];
  chat.variables = options.kind != Json::Kind::string || options.text.empty()
                       ? options
                       : Json::parse_line(options.text, where + ": \"chat_template_kwargs\"");
  if (chat.variables.kind != Json::Kind::object) chat.variables = Json::object();
  std::erase_if(chat.variables.items, [](const Json& member) { return !member; });
  if (!row["documents"].items.empty()) chat.variables.set("documents", row["documents"]);
  return chat;
}

/// For use without a template.
void join_pair(const Chat& chat, JsonRow& row) {
  std::string text;
  for (const Json& message : chat.messages.items) {
    row.prompt_bytes = text.size();
    if (message["reasoning_content"])
      text += fmt::format("<think>\n{}\n</think>\n\n", message["reasoning_content"].text);
    text += message["content"].text + (message["role"].text == "system" ? "\n\n" : "");
  }
  row.text = std::move(text);
}

}  // namespace

JsonRow read_json_row(const Json& row, const std::string& where) try {
  const Json &text = row["text"], &prompt = row["prompt"], &completion = row["completion"];
  const bool is_pair = prompt && completion;
  if (text && text.kind != Json::Kind::string) refuse(where, "\"text\" is {}, not a string", text.excerpt());
  const bool is_left_out = flag_of(row["weight"]) == false || flag_of(row["train"]) == false;
  if (text) return {is_left_out ? "" : text.text};

  JsonRow result{.chat = chat_of_row(row, is_pair, where)};
  if (is_left_out) result.chat->first_scored = result.chat->messages.items.size();
  // Only a template can write tools.
  if (prompt.kind == Json::Kind::string && completion.kind == Json::Kind::string && !result.chat->tools)
    join_pair(*result.chat, result);
  if (is_left_out && result.text) result.text = "";
  return result;
} catch (const jinja::Fault& fault) {
  refuse(where, "{}", fault.what());
}

}  // namespace tessera::detail
