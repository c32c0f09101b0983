#include "data/row_shape.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"
#include "text/tokenizer/chat_input.hpp"

namespace tessera::detail {
namespace {

/// The columns that make an example: one of `text` and `messages`, or the other two.
struct RowShape {
  std::string text{}, messages{}, prompt{}, completion{};

  std::vector<std::string> names() const {
    return prompt.empty() ? std::vector{text + messages} : std::vector{prompt, completion};
  }
  std::string option() const {
    if (!prompt.empty()) return fmt::format("--columns prompt={},completion={}", prompt, completion);
    return text.empty() ? "--columns messages=" + messages : "--columns text=" + text;
  }
};

bool names_shape(const Columns& columns) {
  return !(columns.text.empty() && columns.messages.empty() && columns.prompt.empty() && columns.completion.empty());
}

std::string name_or(const std::string& name, const char* usual) { return name.empty() ? usual : name; }

/// The row shapes that `columns` allow, in order of preference.
std::vector<RowShape> shapes_for(const Columns& columns) {
  if (!columns.text.empty() || !columns.messages.empty()) return {{columns.text, columns.messages}};
  const RowShape pair{.prompt = name_or(columns.prompt, "prompt"),
                      .completion = name_or(columns.completion, "completion")};
  const RowShape alpaca{.prompt = name_or(columns.prompt, "instruction"),
                        .completion = name_or(columns.completion, "output")};
  if (names_shape(columns)) return {pair, alpaca};
  return {{.messages = "messages"},     pair,   {.messages = "conversations"},
          {.messages = "conversation"}, alpaca, {.text = "text"}};
}

/// ShareGPT's call of a tool is JSON within the message's text.
Json calls_in_turn(const Json& value, const std::string& where) {
  Json parsed = value.kind == Json::Kind::string ? Json::parse_line(value.text, where + ": a function_call") : value;
  Json calls = Json::array();
  for (Json& function : parsed.kind == Json::Kind::array ? std::span(parsed.items) : std::span(&parsed, 1)) {
    Json& call = calls.items.emplace_back(Json::object());
    call.add("type", Json::string("function"));
    call.add("function", std::move(function));
  }
  return calls;
}

void convert_sharegpt_turn(Json& turn, const std::string& where) {
  if (turn["role"] || turn["from"].kind != Json::Kind::string || turn.find("value") == nullptr) return;
  static const std::map<std::string, std::string> roles{
      {"human", "user"},       {"gpt", "assistant"},          {"chatgpt", "assistant"},
      {"bard", "assistant"},   {"bing", "assistant"},         {"model", "assistant"},
      {"observation", "tool"}, {"function_response", "tool"}, {"function_call", "assistant"}};
  const std::string from = folded_name(turn["from"].text);
  Json value = turn["value"];
  std::erase_if(turn.items, [](const Json& member) { return member.key == "from" || member.key == "value"; });
  turn.set("role", Json::string(roles.contains(from) ? roles.at(from) : from));
  if (from == "function_call") turn.set("tool_calls", calls_in_turn(std::exchange(value, Json::string("")), where));
  turn.set("content", std::move(value));
}

/// A table cannot tell an empty string from a null, so no format does.
bool is_filled(const Json& value) { return value && (value.kind != Json::Kind::string || !value.text.empty()); }

/// Arrow pads objects with nulls, and tables keep lists as text.
bool holds_anything(const Json& value) {
  return (!value.text.empty() && value.text != "[]") || std::ranges::any_of(value.items, holds_anything);
}

/// Whether a reply is null, as after a failed model request. A turn without "content" may have it under a wrong key.
bool is_absent_reply(const Json& turn) {
  if (turn["role"].text != "assistant" || turn["content"]) return false;
  if (turn.find("content") == nullptr) return std::ranges::count_if(turn.items, holds_anything) == 1;
  const auto has = [&](const char* key) { return holds_anything(turn[key]); };
  return !has("tool_calls") && !has("function_call") && std::ranges::none_of(reasoning_keys, has);
}

void append_turns(Json& messages, const char* role, Json turns) {
  if (turns.kind == Json::Kind::array) {
    std::ranges::move(turns.items, std::back_inserter(messages.items));
    return;
  }
  Json& message = messages.items.emplace_back(Json::object());
  message.add("role", Json::string(role));
  message.add("content", std::move(turns));
}

class RowShaper {
 public:
  RowShaper(Json row, const Columns& columns, bool is_table, const std::string& where)
      : row_(std::move(row)), columns_(columns), is_table_(is_table), where_(where) {}

  ShapedRow run() {
    if (row_.kind != Json::Kind::object)
      refuse(where_, "is {}, not an object such as {{\"text\": ...}}", row_.excerpt());
    const std::vector<RowShape> shapes = shapes_for(columns_);
    const RowShape* shape = choose(shapes);
    if (shape == nullptr) return {.lack = lack(shapes)};

    Json result = Json::object();
    if (!shape->text.empty()) result.add("text", take(shape->text));
    if (!shape->messages.empty()) result.add("messages", chat_in(*shape));
    if (!shape->prompt.empty()) add_pair(*shape, result);
    if (shape->text.empty() && !names_shape(columns_)) require_nothing_dropped(*shape, result);
    for (const Json& list : result.items) {
      if (std::ranges::any_of(list.items, is_absent_reply)) return {.lack = "a reply of it is null"};
    }
    const bool has_other_name = columns_.system.empty() && !has_value("system") && has_value("system_prompt");
    const std::string system = has_other_name ? "system_prompt" : columns_.system;
    for (const auto& [key, name] : {std::pair{"system", system}, {"tools", columns_.tools}}) {
      if (Json value = take_optional(name, key)) result.add(key, std::move(value));
    }
    std::set<std::string> used{"text", "messages", "prompt", "completion", "system", "tools"};
    for (Json& member : row_.items) {
      std::string key = folded_name(member.key);
      if (is_table_ && key == "documents" && member.text.starts_with("[{")) member = list_in(std::move(member));
      if (member && used.insert(key).second) result.add(std::move(key), std::move(member));
    }
    return {std::move(result)};
  }

 private:
  /// The exact name wins over other spellings of it.
  Json* find(const std::string& name) {
    if (row_.find(name) != nullptr) return &row_.member(name);
    const std::string wanted = folded_name(name);
    Json* found = nullptr;
    for (Json& member : row_.items) {
      if (folded_name(member.key) != wanted) continue;
      if (found != nullptr)
        refuse(where_, R"(has both "{}" and "{}"; name one with --columns)", found->key, member.key);
      found = &member;
    }
    return found;
  }

  bool has_value(const std::string& name) {
    const Json* found = find(name);
    return found != nullptr && is_filled(*found);
  }

  Json take(const std::string& name) {
    Json* found = find(name);
    return found != nullptr ? std::exchange(*found, {.key = found->key}) : Json();
  }

  /// A column that the user has named must exist, so that a typo does not drop it.
  Json take_optional(const std::string& name, const char* usual) {
    if (!name.empty() && find(name) == nullptr)
      refuse(where_, "has no column \"{}\"{}", name, did_you_mean(name, keys()));
    return take(name_or(name, usual));
  }

  std::vector<std::string> keys() const {
    std::vector<std::string> all(row_.items.size());
    std::ranges::transform(row_.items, all.begin(), &Json::key);
    return all;
  }

  bool fits(const RowShape& shape) {
    // Some corpora have a "conversation" that is only a number or a name.
    if (!names_shape(columns_) && shape.messages.starts_with("conversation") && has_value(shape.messages))
      return find(shape.messages)->kind == Json::Kind::array || find(shape.messages)->text.starts_with('[');
    if (shape.prompt.empty()) return has_value(shape.text + shape.messages);
    const bool only_calls = find(shape.completion) != nullptr &&
                            (holds_anything(row_["tool_calls"]) || holds_anything(row_["function_call"]));
    if (!has_value(shape.completion) && !only_calls) return false;
    if (has_value(shape.prompt) || (takes_input(shape) && has_value(name_or(columns_.input, "input")))) return true;
    // Without a template, a completion needs no prompt.
    const Json* prompt = find(shape.prompt);
    return !is_alpaca(shape) && prompt != nullptr && (is_table_ || *prompt) && !has_value("instruction");
  }

  static bool is_alpaca(const RowShape& shape) { return folded_name(shape.prompt) == "instruction"; }
  bool takes_input(const RowShape& shape) const { return is_alpaca(shape) || !columns_.input.empty(); }

  [[noreturn]] void refuse_both(const RowShape& one, const RowShape& other) const {
    refuse(where_, R"(has both "{}" and "{}", so it is not clear what to train on; give {} or {})",
           fmt::join(one.names(), "\" with \""), fmt::join(other.names(), "\" with \""), one.option(), other.option());
  }

  const RowShape* choose(const std::vector<RowShape>& shapes) {
    const auto chosen = std::ranges::find_if(shapes, [&](const RowShape& shape) { return fits(shape); });
    if (chosen == shapes.end()) return nullptr;
    const RowShape& last = shapes.back();
    if (&*chosen != &last && !last.text.empty() && fits(last)) refuse_both(*chosen, last);
    return &*chosen;
  }

  /// The columns of another shape may stay beside the example only if they say the same.
  void require_nothing_dropped(const RowShape& shape, const Json& example) {
    const auto adds = [&](const std::string& name) {
      if (!has_value(name)) return false;
      const Json column = turns_or_value(*find(name));
      if (column.kind == Json::Kind::array || (name != "completion" && name != "output"))
        return !repeats_example(column, example);
      // A reply such as "B" is in its question too.
      Json replies = example[example["completion"] ? "completion" : "messages"];
      std::erase_if(replies.items, [](const Json& turn) { return turn["role"].text != "assistant"; });
      return !repeats_example(column, replies);
    };
    if (has_value("prompt") && has_value("completion") && (adds("prompt") || adds("completion")))
      refuse_both(shape, {.prompt = "prompt", .completion = "completion"});
    if (has_value("instruction") && adds("output"))
      refuse_both(shape, {.prompt = "instruction", .completion = "output"});
    const bool is_chat = shape.prompt.empty();
    for (const char* name : {is_chat ? "completion" : "input", is_chat ? "history" : "context"}) {
      if (!adds(name)) continue;
      refuse(where_, R"(has "{}" beside "{}", so it is not clear what to train on; give {} to leave it out{})", name,
             shape.names()[0], shape.option(),
             is_chat ? "" : fmt::format(", or {},input={} to add it to the prompt", shape.option(), name));
    }
  }

  /// Why a row that no shape fits is left out: "" for an empty row. Throws unless the row is part of an example.
  std::string lack(const std::vector<RowShape>& shapes) {
    if (std::ranges::none_of(row_.items, is_filled)) return "";
    for (const RowShape& shape : shapes) {
      if (shape.prompt.empty() || has_value(shape.prompt) == has_value(shape.completion)) continue;
      const std::string& absent = has_value(shape.prompt) ? shape.completion : shape.prompt;
      if (find(absent) != nullptr) return fmt::format("its \"{}\" is empty", absent);
      if (!has_row_columns(keys(), columns_)) return missing_columns(keys(), columns_);
    }
    if (!has_row_columns(keys(), columns_)) refuse(where_, "{}", missing_columns(keys(), columns_));
    return !shapes.back().text.empty() && find(shapes.back().text) != nullptr ? "" : "has neither a prompt nor a reply";
  }

  /// Parses a list that a table keeps as text.
  Json list_in(Json value) const {
    if (value.kind != Json::Kind::string || !value.text.starts_with('[')) return value;
    if (value.text.starts_with("[{'"))
      refuse(where_, "\"{}\" is a list as Python prints it, not JSON; write the column with json.dumps", value.key);
    Json list = Json::parse_line(value.text, fmt::format("{}: \"{}\"", where_, value.key));
    list.key = value.key;
    return list;
  }

  Json messages_in(Json value) const {
    Json list = list_in(std::move(value));
    for (Json& turn : list.items) convert_sharegpt_turn(turn, where_);
    return list;
  }

  std::string text_in(const Json& value) const {
    if (value.kind == Json::Kind::array || value.kind == Json::Kind::object)
      refuse(where_, "\"{}\" is {}, not a string", value.key, value.excerpt());
    return value.text;
  }

  Json turns_or_value(Json cell) const {
    const std::string& text = cell.text;
    const bool holds_messages = text.starts_with("[{") && text.ends_with("}]") &&
                                text.find("role") != std::string::npos && text.find("content") != std::string::npos;
    const bool holds_history = folded_name(cell.key) == "history" && (text.starts_with("[[") || text == "[]");
    const bool is_list = cell.kind == Json::Kind::array || (is_table_ && holds_messages) || holds_history;
    return is_list ? messages_in(std::move(cell)) : cell;
  }

  Json turns_or_text(Json cell) const {
    Json value = turns_or_value(std::move(cell));
    return value.kind == Json::Kind::array ? value : Json::string(text_in(value));
  }

  /// A chat that waits for a reply may have it in a "completion".
  Json chat_in(const RowShape& shape) {
    Json messages = messages_in(take(shape.messages));
    if (!names_shape(columns_) && has_value("completion") && !has_value("prompt") && !messages.items.empty() &&
        messages.kind == Json::Kind::array && messages.items.back()["role"].text != "assistant")
      append_turns(messages, "assistant", turns_or_text(take("completion")));
    return messages;
  }

  /// The earlier turns, which are messages or pairs of a question and its reply.
  Json take_history(const RowShape& shape) {
    Json messages = Json::array();
    if (!has_value("history") || folded_name(columns_.system) == "history") return messages;
    Json history = take("history");
    // Beside columns that the user has named, it may be a patient's history.
    if (names_shape(columns_) && history.kind != Json::Kind::array && !history.text.starts_with('[')) return messages;
    history = messages_in(std::move(history));
    if (history.kind != Json::Kind::array)
      refuse(where_, "\"history\" is {}, not a list of pairs; give {} to leave it out", history.excerpt(),
             shape.option());
    for (Json& turn : history.items) {
      if (turn["role"]) {
        messages.items.push_back(std::move(turn));
        continue;
      }
      if (turn.kind != Json::Kind::array || turn.items.size() != 2)
        refuse(where_, "\"history\" has {}, not a pair of a question and its reply", turn.excerpt());
      append_turns(messages, "user", Json::string(text_in(turn.items[0])));
      append_turns(messages, "assistant", Json::string(text_in(turn.items[1])));
    }
    return messages;
  }

  void add_pair(const RowShape& shape, Json& result) {
    Json prompt = take(shape.prompt), completion = turns_or_text(take(shape.completion));
    const std::string input = takes_input(shape) ? text_in(take_optional(columns_.input, "input")) : "";
    if (!input.empty()) prompt = Json::string(text_in(prompt).empty() ? input : prompt.text + "\n\n" + input);
    prompt = turns_or_text(std::move(prompt));

    Json messages = take_history(shape);
    // A converted data set has its history in the prompt already.
    const bool may_be_converted = prompt.kind == Json::Kind::array || (!is_alpaca(shape) && has_value("instruction"));
    if (messages.items.empty() || (may_be_converted && repeats_example(messages, prompt))) {
      result.add("prompt", std::move(prompt));
      result.add("completion", std::move(completion));
      return;
    }
    append_turns(messages, "user", std::move(prompt));
    append_turns(messages, "assistant", std::move(completion));
    result.add("messages", std::move(messages));
  }

  Json row_;
  const Columns& columns_;
  bool is_table_;
  const std::string& where_;
};

}  // namespace

std::string folded_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return lower_case(name.substr(0, name.find_last_not_of(" \t") + 1));
}

bool repeats_example(const Json& column, const Json& example) {
  std::vector<std::string_view> wanted, present;
  list_texts(column, wanted);
  list_texts(example, present);
  const std::string all = fmt::format("{}", fmt::join(present, "\n"));
  const char *at = all.data(), *end = at + all.size();
  return std::ranges::all_of(wanted, [&](std::string_view text) {
    at = static_cast<const char*>(memmem(at, end - at, text.data(), text.size()));  // memmem takes linear time.
    if (at != nullptr) at += text.size();
    return at != nullptr;
  });
}

void list_texts(const Json& value, std::vector<std::string_view>& texts) {
  if (value.key == "role" || value.key == "from" || value.key == "type") return;
  const std::string_view text = value.text;
  if (const std::size_t first = text.find_first_not_of(" \t\r\n"); first != std::string_view::npos)
    texts.push_back(text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first));
  for (const Json& item : value.items) list_texts(item, texts);
}

ShapedRow shape_row(Json row, const Columns& columns, bool is_table, const std::string& where) {
  return RowShaper(std::move(row), columns, is_table, where).run();
}

bool has_row_columns(const std::vector<std::string>& names, const Columns& columns) {
  std::set<std::string> present;
  for (const std::string& name : names) present.insert(folded_name(name));
  return std::ranges::any_of(shapes_for(columns), [&](const RowShape& shape) {
    return std::ranges::all_of(shape.names(), [&](const auto& name) { return present.contains(folded_name(name)); });
  });
}

std::string missing_columns(const std::vector<std::string>& names, const Columns& columns) {
  const bool is_named = names_shape(columns);
  const std::vector<std::string> wanted =
      is_named ? shapes_for(columns)[0].names()
               : std::vector<std::string>{"text",        "messages", "prompt",       "completion",
                                          "instruction", "output",   "conversations"};
  const auto has = [&](const char* name) { return std::ranges::count(names, name) > 0; };
  if ((has("chosen") && has("rejected")) || has("chosen_ids"))
    return R"(rows with "chosen" and "rejected" answers are for train --objective dpo)";
  std::vector<std::string> shown;
  std::string suggestion;
  for (const std::string& name : std::span(names).first(std::min<std::size_t>(names.size(), 12))) {
    shown.push_back(Json::string(name).excerpt());
    if (suggestion.empty() && name.size() < 100 && std::ranges::count(wanted, folded_name(name)) == 0)
      suggestion = did_you_mean(name, wanted);
  }
  const std::string present = shown.empty() ? "no columns" : fmt::format("{}", fmt::join(shown, ", "));
  if (is_named)
    return fmt::format(R"(--columns asks for "{}", and this has {})", fmt::join(wanted, "\" and \""), present);
  return fmt::format(
      R"(a row needs "text", "messages", "conversations", "prompt" and "completion", or "instruction" and "output", and )"
      "this has {}{} Name other columns as in --columns prompt=question,completion=answer or --columns text=body",
      present, suggestion.empty() ? "." : suggestion);
}

}  // namespace tessera::detail
