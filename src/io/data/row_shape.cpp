#include "io/data/row_shape.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/letter_case.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::detail {
namespace {

/// A column's name as it is compared.
std::string folded_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return lower_case(name.substr(0, name.find_last_not_of(" \t") + 1));
}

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

/// In the order of preference.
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

/// As a failed request to a model leaves it.
bool is_absent_reply(const Json& turn) {
  return turn["role"].text == "assistant" && std::ranges::count_if(turn.items, &Json::operator bool) == 1;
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
    if (!shape->messages.empty()) result.add("messages", messages_in(take(shape->messages)));
    if (!shape->prompt.empty()) {
      const std::string empty = add_pair(*shape, result);
      if (!empty.empty()) return {.lack = fmt::format("its \"{}\" is empty", empty)};
    }
    if (std::ranges::any_of(result["messages"].items, is_absent_reply)) return {.lack = "a reply of it is null"};
    for (const auto& [key, name] : {std::pair{"system", columns_.system}, {"tools", columns_.tools}}) {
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
    return found != nullptr && *found;
  }

  Json take(const std::string& name) {
    Json* found = find(name);
    return found != nullptr ? std::exchange(*found, {.key = found->key}) : Json();
  }

  /// A column that the user has named must exist, so that a slip does not drop it.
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
    if (shape.prompt == "instruction" && has_value(name_or(columns_.input, "input")))
      return has_value(shape.completion);
    return std::ranges::all_of(shape.names(), [&](const std::string& name) { return has_value(name); });
  }

  const RowShape* choose(const std::vector<RowShape>& shapes) {
    const RowShape* chosen = nullptr;
    for (const RowShape& shape : shapes) {
      if (!fits(shape)) continue;
      if (chosen == nullptr) chosen = &shape;
      // A data set that was converted often keeps its Alpaca or ShareGPT columns, which say the same.
      if (chosen == &shape || names_shape(columns_) || (shape.text.empty() && shape.prompt != "prompt")) continue;
      refuse(where_, R"(has both "{}" and "{}", so it is not clear what to train on; give {} or {})",
             fmt::join(chosen->names(), "\" with \""), fmt::join(shape.names(), "\" with \""), chosen->option(),
             shape.option());
    }
    return chosen;
  }

  /// For a row that no shape fits. It is empty if the row is, and throws unless the row is a part of an example.
  std::string lack(const std::vector<RowShape>& shapes) {
    if (std::ranges::none_of(row_.items, &Json::operator bool)) return "";
    for (const RowShape& shape : shapes) {
      if (shape.prompt.empty() || has_value(shape.prompt) == has_value(shape.completion)) continue;
      const std::string& absent = has_value(shape.prompt) ? shape.completion : shape.prompt;
      if (find(absent) != nullptr) return fmt::format("its \"{}\" is empty", absent);
      if (!has_row_columns(keys(), columns_)) return missing_columns(keys(), columns_);
    }
    if (!has_row_columns(keys(), columns_)) refuse(where_, "{}", missing_columns(keys(), columns_));
    return !shapes.back().text.empty() && find(shapes.back().text) != nullptr ? "" : "has neither a prompt nor a reply";
  }

  /// Tables keep a list as text.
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

  /// Alpaca's earlier turns are pairs of a question and its reply.
  Json with_history(const Json& history, const std::string& prompt, const std::string& completion) const {
    Json messages = Json::array();
    const auto add_turn = [&](std::string text) {
      Json message = Json::object();
      message.add("role", Json::string(messages.items.size() % 2 == 0 ? "user" : "assistant"));
      message.add("content", Json::string(std::move(text)));
      messages.items.push_back(std::move(message));
    };
    for (const Json& pair : history.items) {
      if (pair.kind != Json::Kind::array || pair.items.size() != 2)
        refuse(where_, "\"history\" has {}, not a pair of a question and its reply", pair.excerpt());
      for (const Json& text : pair.items) add_turn(text_in(text));
    }
    add_turn(prompt);
    add_turn(completion);
    return messages;
  }

  /// Returns the column that is empty, if that leaves nothing to learn.
  std::string add_pair(const RowShape& shape, Json& result) {
    const bool is_alpaca = folded_name(shape.prompt) == "instruction";
    Json prompt = take(shape.prompt), completion = take(shape.completion);
    const std::string input =
        is_alpaca || !columns_.input.empty() ? text_in(take_optional(columns_.input, "input")) : "";
    if (!input.empty()) prompt = Json::string(text_in(prompt).empty() ? input : prompt.text + "\n\n" + input);
    if (is_alpaca && prompt.text.empty() && prompt.items.empty()) return shape.prompt;
    if (is_alpaca && completion.text.empty() && completion.items.empty()) return shape.completion;

    const Json history = is_alpaca ? list_in(take("history")) : Json();
    if (!history.text.empty()) refuse(where_, "\"history\" is {}, not a list of pairs", history.excerpt());
    if (!history.items.empty()) {
      result.add("messages", with_history(history, text_in(prompt), text_in(completion)));
      return "";
    }
    const auto holds_messages = [](const Json& cell) {
      return cell.text.starts_with("[{") && cell.text.ends_with("}]") && cell.text.find("role") != std::string::npos &&
             cell.text.find("content") != std::string::npos;
    };
    for (auto [key, value] : {std::pair{"prompt", &prompt}, {"completion", &completion}}) {
      const bool is_list = value->kind == Json::Kind::array || (is_table_ && holds_messages(*value));
      result.add(key, is_list ? messages_in(std::move(*value)) : Json::string(text_in(*value)));
    }
    return "";
  }

  Json row_;
  const Columns& columns_;
  bool is_table_;
  const std::string& where_;
};

}  // namespace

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
