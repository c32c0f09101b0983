#include "data/prompt_rows.hpp"

#include <limits>

#include "data/data_format.hpp"
#include "data/json_rows.hpp"
#include "data/row_readers.hpp"
#include "data/text_reader.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

/// The one key of the row that holds its prompt.
std::string prompt_key(const Json& row, const std::string& where) {
  if (row.kind != Json::Kind::object) refuse(where, R"(is {}, not an object such as {{"prompt": ...}})", row.excerpt());
  const std::vector<std::string> keys{"prompt", "messages", "ids"};
  std::vector<std::string> present = keys;
  std::erase_if(present, [&](const std::string& key) { return !row[key]; });
  if (present.size() == 1) return present[0];
  if (!present.empty())
    refuse(where, R"(has both "{}" and "{}", so it is not clear what to answer; keep one)", present[0], present[1]);
  std::string suggestion;
  for (const Json& member : row.items) {
    if (suggestion.empty() && member && member.key.size() < 100) suggestion = did_you_mean(member.key, keys);
  }
  refuse(where, R"(a row needs "prompt", "messages" or "ids", and this is {}{})", row.excerpt(), suggestion);
}

std::vector<std::int32_t> prompt_ids_in(const Json& list, const std::string& where) {
  if (list.kind != Json::Kind::array) refuse(where, R"("ids" is {}, not a list of token ids)", list.excerpt());
  std::vector<std::int32_t> ids;
  ids.reserve(list.items.size());
  for (const Json& item : list.items) {
    const std::int64_t id = item.as_integer().value_or(-1);
    if (id < 0 || id > std::numeric_limits<std::int32_t>::max())
      refuse(where, R"("ids" has {}, which is no token id)", item.excerpt());
    ids.push_back(static_cast<std::int32_t>(id));
  }
  return ids;
}

PromptRow prompt_row(const Json& row, const std::string& where) {
  const std::string key = prompt_key(row, where);
  const Json& value = row[key];
  if (value.kind == Json::Kind::array ? value.items.empty() : value.kind == Json::Kind::string && value.text.empty())
    refuse(where, R"(its "{}" is empty)", key);
  if (key == "ids") return {prompt_ids_in(value, where)};
  if (key == "prompt" && value.kind != Json::Kind::string && value.kind != Json::Kind::array)
    refuse(where, R"("prompt" is {}, not a string or a list of messages)", value.excerpt());

  PromptRow result{.chat = read_open_chat(row, key, where)};
  const std::vector<Json>& messages = result.chat->messages.items;
  if (messages.back()["role"].text == "assistant")
    refuse(where, "its last message is the assistant's, so there is nothing to answer; remove that reply");
  if (value.kind == Json::Kind::string && messages.size() == 1 && !result.chat->tools &&
      !result.chat->variables["documents"])
    result.text = value.text;
  return result;
}

}  // namespace

void read_prompt_rows(const std::filesystem::path& file,
                      const std::function<void(PromptRow row, const std::string& where)>& take) {
  ByteStream stream(file);
  TextOptions options;
  options.format = TextFormat::json;
  if (format_of(stream, options) != DataFormat::json) refuse(stream.name(), "is not JSON Lines, as prompts must be");
  TextReader reader(stream);
  bool has_rows = false;
  read_json_rows(reader, [&](const Json& row, const std::string& where) {
    take(prompt_row(row, where), where);
    has_rows = true;
  });
  if (!has_rows) refuse(stream.name(), "has no prompts");
}

}  // namespace tessera::detail
