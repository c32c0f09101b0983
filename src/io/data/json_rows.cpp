#include "io/data/json_rows.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

/// The template runs once for each reply, so the time grows with the square of this.
constexpr std::size_t max_chat_messages = 4096;

/// A string, or a list of parts that are all text.
std::string content_of(const Json& message, const std::string& where) {
  const Json& content = message["content"];
  if (content.kind == Json::Kind::string || (!content && !message["tool_calls"].items.empty())) return content.text;
  if (content.kind != Json::Kind::array)
    refuse(where, "its \"content\" is {}, not a string", content ? content.excerpt() : "missing");
  std::string text;
  for (const Json& part : content.items) {
    if (part["text"].kind != Json::Kind::string)
      refuse(where, "{} is not text, and multimodal input is not implemented", part.excerpt());
    text += part["text"].text;
  }
  return text;
}

void add_messages(const Json& list, const char* role_of_string, Chat& chat, const std::string& where) {
  if (list.kind == Json::Kind::string && role_of_string != nullptr) {
    return chat.messages.items.push_back(Chat::of({{role_of_string, list.text}}).messages.items[0]);
  }
  if (list.kind != Json::Kind::array) refuse(where, "\"{}\" is {}, not a list of messages", list.key, list.excerpt());
  if (const std::size_t count = chat.messages.items.size() + list.items.size(); count > max_chat_messages)
    refuse(where, "has {} messages, and the limit is {}", count, max_chat_messages);
  const std::vector<std::string> roles{"system", "user", "assistant", "tool"};
  for (Json message : list.items) {
    const std::string place = fmt::format("{}: message {}", where, chat.messages.items.size() + 1);
    const Json& role = message["role"];
    if (!role) refuse(place, "{} has no \"role\"", message.excerpt());
    // Most templates would pass over such a message in silence.
    if (std::ranges::count(roles, role.text) == 0) {
      refuse(place, "the role {} is none of {}{}", role.excerpt(), fmt::join(roles, ", "),
             did_you_mean(role.text, roles));
    }
    message.set("content", Json::string(content_of(message, place)));
    // Tables that are exported to JSON give every row every column.
    std::erase_if(message.items, [](const Json& member) { return !member; });
    chat.messages.items.push_back(std::move(message));
  }
}

[[noreturn]] void refuse_keys(const Json& row, const std::string& where) {
  std::vector<std::string> keys;
  std::string suggestion;
  for (const Json& member : row.items) {
    keys.push_back(Json::string(member.key).excerpt() + (member ? "" : " (null)"));
    if (suggestion.empty() && member && member.key != "prompt" && member.key != "completion")
      suggestion = did_you_mean(member.key, {"text", "messages", "prompt", "completion"});
  }
  keys.resize(std::min<std::size_t>(keys.size(), 12));
  refuse(where, R"(a row needs "text", "messages", or "prompt" and "completion", and this has {}{})",
         keys.empty() ? "no keys" : fmt::format("{}", fmt::join(keys, ", ")), suggestion);
}

}  // namespace

JsonRow read_json_row(std::string_view line, const std::string& where) {
  if (line.substr(line.find_first_not_of(" \t")).starts_with('[')) {
    refuse(where, "is a JSON list, not an object; write one object on each line, as 'jq -c .[]' does");
  }
  const Json row = Json::parse_line(line, where);
  if (row.kind != Json::Kind::object) refuse(where, "is {}, not an object such as {{\"text\": ...}}", row.excerpt());
  const Json &text = row["text"], &messages = row["messages"], &prompt = row["prompt"], &completion = row["completion"];
  const bool is_pair = prompt && completion;
  if (!text && !messages && !is_pair) refuse_keys(row, where);
  if ((text && (messages || is_pair)) || (messages && is_pair)) {
    refuse(where, "has both {} and {}, so it is not clear what to train on; keep one",
           text ? "\"text\"" : "\"messages\"", is_pair ? R"("prompt" and "completion")" : "\"messages\"");
  }
  if (text && text.kind != Json::Kind::string) refuse(where, "\"text\" is {}, not a string", text.excerpt());
  if (text) return {text.text};

  JsonRow result;
  Chat& chat = result.chat.emplace();
  // Tables keep a column of objects of varying form as text.
  const Json& tools = row["tools"];
  chat.tools = tools.kind == Json::Kind::string && !tools.text.empty()
                   ? Json::parse_line(tools.text, where + ": \"tools\"")
                   : tools;
  if (chat.tools.items.empty()) chat.tools = {};
  if (is_pair) add_messages(prompt, "user", chat, where);
  chat.first_scored = chat.messages.items.size();
  add_messages(is_pair ? completion : messages, is_pair ? "assistant" : nullptr, chat, where);
  if (prompt.kind == Json::Kind::string && completion.kind == Json::Kind::string) {
    result.text = prompt.text + completion.text;
    result.prompt_bytes = prompt.text.size();
  }
  return result;
}

bool looks_like_json_row(std::string_view line) try {
  const Json row = Json::parse(line, "");
  return row["text"] || row["messages"] || row["completion"] || row["conversations"];
} catch (const InputError&) {
  return false;
}

}  // namespace tessera::detail
