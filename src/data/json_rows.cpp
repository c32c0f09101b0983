#include "data/json_rows.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <span>

#include "data/tool_rows.hpp"
#include "runtime/letter_case.hpp"
#include "runtime/parse_number.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

/// A limit, because some templates take time quadratic in the number of messages.
constexpr std::size_t max_chat_messages = 4096;

std::string_view without_outer_space(std::string_view text) {
  return jinja::without_leading_space(jinja::without_trailing_space(text));
}

/// Reads a `weight` or `train` flag, which a table has as text. Empty if it is neither yes nor no.
std::optional<bool> flag_of(const Json& value) {
  if (value.kind == Json::Kind::array || value.kind == Json::Kind::object) return std::nullopt;
  const std::string word = lower_case(without_outer_space(value.text));
  const std::optional<double> number = parse_number<double>(word);
  if (word == "false" || word == "no" || number == 0.0) return false;
  if (word.empty() || word == "true" || word == "yes" || number == 1.0) return true;
  return std::nullopt;
}

/// Whether a column such as `reasoning` has real content, and is not just a switch, a level of effort or a count.
bool has_substance(const Json& column) {
  constexpr std::string_view switches[] = {"",   "on",   "off",     "true", "false",  "yes",  "no",
                                           "[]", "none", "minimal", "low",  "medium", "high", "auto"};
  const std::string word = lower_case(without_outer_space(column.text));
  return !column.items.empty() || (std::ranges::count(switches, word) == 0 && !parse_number<double>(word));
}

void require_whole_weight(const Json& row_or_reply, const std::string& where) {
  for (const char* key : {"weight", "train"}) {
    const Json& value = row_or_reply[key];
    if (!flag_of(value))
      refuse(where, "its \"{}\" is {}, and only 0, 1, false and true are implemented", key, value.excerpt());
  }
}

/// A message's reasoning, or "" if it has none.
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

/// Whether a tool's result loses nothing as the texts of its items.
bool is_list_of_texts(const Json& result) {
  constexpr std::string_view known[] = {"type", "text", "annotations", "cache_control"};
  const auto is_known = [&](const Json& member) { return !member || std::ranges::count(known, member.key) > 0; };
  return !result.items.empty() && std::ranges::all_of(result.items, [&](const Json& item) {
    return item["type"].text == "text" && item["text"].kind == Json::Kind::string &&
           std::ranges::all_of(item.items, is_known);
  });
}

/// A message's content, from a string or a list of text parts. Parts that are reasoning go to `reasoning`.
std::string content_of(const Json& message, bool may_be_absent, std::string& reasoning, const std::string& where) {
  const Json& content = message["content"];
  if (content.kind == Json::Kind::string || (!content && may_be_absent)) return content.text;
  const bool has_parts =
      content.kind == Json::Kind::array && (message["role"].text != "tool" || is_list_of_texts(content));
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

/// Normalizes a message, so that each thing that it says has one spelling.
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
  if (role.text == "assistant") {
    require_whole_weight(message, where);
    if (is_switched_off(message)) message.set("weight", Json::integer(0));
  }
  for (const char* key : reasoning_keys) message.set(key, {});
  const bool is_repeated = reasoning_in_content(message["content"].text) == without_outer_space(reasoning);
  if (!reasoning.empty() && !is_repeated) message.set("reasoning_content", Json::string(std::move(reasoning)));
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

/// The row's columns that describe a reply, as the members of a message.
Json reply_columns(const Json& row) {
  Json members = Json::object();
  const auto take = [&](const char* key) {
    if (has_substance(row[key])) members.add(key, row[key]);
  };
  std::ranges::for_each(reasoning_keys, take);
  take("tool_calls");
  take("function_call");
  return members;
}

/// A column of reasoning is the last reply's, which may have the same already.
void add_reasoning_column(const Json& columns, Chat& chat, const std::string& where) {
  std::string reasoning = reasoning_of(columns, where);
  const auto messages = std::span(chat.messages.items).subspan(chat.first_scored);
  const auto reply = std::find_if(messages.rbegin(), messages.rend(),
                                  [](const Json& message) { return message["role"].text == "assistant"; });
  if (reasoning.empty() || reply == messages.rend()) return;
  const Json& field = (*reply)["reasoning_content"];
  const std::optional<std::string_view> own = field ? field.text : reasoning_in_content((*reply)["content"].text);
  if (!own) return reply->add("reasoning_content", Json::string(std::move(reasoning)));
  if (without_outer_space(*own) != without_outer_space(reasoning))
    refuse(where, "its \"{}\" differs from its last reply's reasoning, so it is not clear which to teach; keep one",
           columns.items[0].key);
}

/// A column of calls is the last reply's, unless it repeats those of the replies.
void add_calls_column(const Json& columns, Chat& chat, const std::string& where) {
  Json calls = calls_of_message(columns, chat.tools, where), own = Json::array();
  const auto messages = std::span(chat.messages.items).subspan(chat.first_scored);
  if (calls.items.empty() || messages.empty()) return;
  for (const Json& message : messages) std::ranges::copy(message["tool_calls"].items, std::back_inserter(own.items));
  if (own.items.empty() && messages.back()["role"].text == "assistant")
    return messages.back().add("tool_calls", std::move(calls));
  if (own.dump() != calls.dump())
    refuse(where, "has calls beside its messages, and it is not clear whose they are; move them into their reply");
}

void add_documents_column(const Json& column, Chat& chat, const std::string& where) {
  if (!has_substance(column)) return;
  Json documents = column.text.starts_with('[') ? Json::parse_line(column.text, where + ": \"documents\"") : column;
  if (documents.kind != Json::Kind::array) refuse(where, "\"documents\" is {}, not a list", column.excerpt());
  chat.variables.set("documents", std::move(documents));
}

/// The columns that are neither messages nor parts of a reply.
void add_context_columns(const Json& row, Chat& chat, const std::string& where) {
  add_system_column(row["system"], chat, where);

  const Json& options = row["chat_template_kwargs"];
  chat.variables = options.kind != Json::Kind::string || options.text.empty()
                       ? options
                       : Json::parse_line(options.text, where + ": \"chat_template_kwargs\"");
  if (chat.variables.kind != Json::Kind::object) chat.variables = Json::object();
  std::erase_if(chat.variables.items, [](const Json& member) { return !member; });
  add_documents_column(row["documents"], chat, where);
}

Chat chat_of_row(const Json& row, bool is_pair, const std::string& where) {
  Chat chat{.tools = tools_of_row(row, where)};
  if (is_pair) add_messages(row["prompt"], "user", chat, where);
  chat.first_scored = chat.messages.items.size();
  add_messages(row[is_pair ? "completion" : "messages"], is_pair ? "assistant" : nullptr, chat, where);
  const Json columns = reply_columns(row);
  add_reasoning_column(columns, chat, where);
  add_calls_column(columns, chat, where);
  add_context_columns(row, chat, where);
  return chat;
}

/// Joins a prompt and its completion into plain text, for use without a template.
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

bool is_switched_off(const Json& row) {
  return std::ranges::any_of(row.items, [](const Json& column) {
    const std::string name = lower_case(without_outer_space(column.key));
    return (name == "weight" || name == "train") && flag_of(column) == false;
  });
}

JsonRow read_json_row(const Json& row, const std::string& where) try {
  const Json &text = row["text"], &prompt = row["prompt"], &completion = row["completion"];
  const bool is_pair = prompt && completion;
  if (text && text.kind != Json::Kind::string) refuse(where, "\"text\" is {}, not a string", text.excerpt());
  if (text) return {text.text};
  require_whole_weight(row, where);

  Chat chat = chat_of_row(row, is_pair, where);
  JsonRow result;
  // Only a template can write tools, calls and documents.
  if (prompt.kind == Json::Kind::string && completion.kind == Json::Kind::string && !chat.tools &&
      !chat.messages.items.back()["tool_calls"] && !chat.variables["documents"])
    join_pair(chat, result);
  result.chat = std::move(chat);
  return result;
} catch (const jinja::Fault& fault) {
  refuse(where, "{}", fault.what());
}

Chat read_open_chat(const Json& row, const std::string& key, const std::string& where) try {
  Chat chat{.tools = tools_of_row(row, where)};
  add_messages(row[key], key == "prompt" ? "user" : nullptr, chat, where);
  add_context_columns(row, chat, where);
  chat.first_scored = chat.messages.items.size();
  return chat;
} catch (const jinja::Fault& fault) {
  refuse(where, "{}", fault.what());
}

}  // namespace tessera::detail
