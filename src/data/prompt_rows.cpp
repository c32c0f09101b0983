#include "data/prompt_rows.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "data/data_format.hpp"
#include "data/json_rows.hpp"
#include "data/row_readers.hpp"
#include "data/row_shape.hpp"
#include "data/text_reader.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

bool is_blank(const Json& value) { return value.text.empty() && value.items.empty(); }

/// The row with its keys as training reads them, so that a model is asked as it was taught.
Json with_usual_keys(Json row, const std::string& where) {
  if (row.kind != Json::Kind::object) refuse(where, R"(is {}, not an object such as {{"prompt": ...}})", row.excerpt());
  std::set<std::string> taken;
  for (const Json& member : row.items) taken.insert(member.key);
  for (Json& member : row.items) {
    if (std::string key = folded_name(member.key); taken.insert(key).second) member.key = std::move(key);
  }
  if (is_blank(row["system"]) && !is_blank(row["system_prompt"])) row.set("system", row["system_prompt"]);
  return row;
}

/// An answer to half a question would look like any other.
void require_whole_question(const Json& row, const std::string& key, const std::string& where) {
  for (const char* name : {"image", "images"}) {
    if (!is_blank(row[name])) refuse(where, R"(has "{}", and multimodal input is not implemented)", name);
  }
  const auto require_within = [&](const char* name) {
    if (row[name].text == "[]" || repeats_example(row[name], row[key])) return;
    refuse(where, R"(has "{}" beside "{}", and the model would not see it; move it into "{}", or remove it)", name, key,
           key);
  };
  if (key == "ids") {
    for (const char* name : {"system", "tools", "documents"}) require_within(name);
  } else {
    for (const char* name : {"input", "context", "history"}) require_within(name);
  }
}

/// The one key of the row that holds its prompt.
std::string prompt_key(const Json& row, const std::string& where) {
  const std::vector<std::string> keys{"prompt", "messages", "ids"};
  std::vector<std::string> present = keys;
  std::erase_if(present, [&](const std::string& key) { return !row[key]; });
  // Tables that are exported to JSON give every row every column.
  const auto is_padding = [&](const std::string& key) { return is_blank(row[key]); };
  if (!std::ranges::all_of(present, is_padding)) std::erase_if(present, is_padding);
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
  if (is_blank(value)) refuse(where, R"(its "{}" is empty)", key);
  require_whole_question(row, key, where);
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
    take(prompt_row(with_usual_keys(row, where), where), where);
    has_rows = true;
  });
  if (!has_rows) refuse(stream.name(), "has no prompts");
}

}  // namespace tessera::detail
