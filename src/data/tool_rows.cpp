#include "data/tool_rows.hpp"

#include <algorithm>

#include "runtime/refuse.hpp"

namespace tessera::detail {
namespace {

bool schema_allows_null(const Json& schema) {
  const auto names_null = [](const Json& type) { return type.text == "null"; };
  return names_null(schema["type"]) || std::ranges::any_of(schema["type"].items, names_null) ||
         schema["nullable"].text == "true" || std::ranges::any_of(schema["anyOf"].items, schema_allows_null) ||
         std::ranges::any_of(schema["oneOf"].items, schema_allows_null);
}

// Arrow gives each object of a column the keys of all the others, as nulls. A null stays where a schema provides for
// it.

void unpad_schema(Json& schema) {
  const bool allows_null = schema_allows_null(schema);
  if (schema.kind == Json::Kind::object)
    std::erase_if(schema.items,
                  [&](const Json& member) { return !member && !(allows_null && member.key == "default"); });
  for (Json& item : schema.items) unpad_schema(item);
}

void unpad_value(Json& value, const Json& schema) {
  const bool is_object = value.kind == Json::Kind::object;
  const auto is_padding = [&](const Json& member) {
    return !member && !schema_allows_null(schema["properties"][member.key]) &&
           std::ranges::count(schema["required"].items, member.key, &Json::text) == 0;
  };
  if (is_object) std::erase_if(value.items, is_padding);
  for (Json& item : value.items) {
    if (!item.items.empty()) unpad_value(item, is_object ? schema["properties"][item.key] : schema["items"]);
  }
}

/// A tool has its name and parameters under "function", or else beside each other.
const Json& member_of_tool(const Json& tool, std::string_view key) {
  return tool["function"] ? tool["function"][key] : tool[key];
}

/// An object of a list, with whether it came as text, which nothing pads.
struct ListedObject {
  Json object;
  bool was_text;
};

/// Tables keep a column of objects of varying form as text, whole or object by object. One object is a list of one.
std::vector<ListedObject> listed_objects(const Json& given, const std::string& where) {
  const std::string place = fmt::format("{}: \"{}\"", where, given.key);
  const bool is_text = given.kind == Json::Kind::string;
  const Json value = !is_text ? given : given.text.empty() ? Json() : Json::parse_line(given.text, place);
  if (!value) return {};
  std::vector<ListedObject> objects;
  for (const Json& item : value.kind == Json::Kind::array ? value.items : std::vector{value}) {
    const bool item_is_text = item.kind == Json::Kind::string;
    objects.push_back({item_is_text ? Json::parse_line(item.text, place) : item, is_text || item_is_text});
    objects.back().object.key.clear();
    if (objects.back().object.kind != Json::Kind::object) refuse(place, "{} is not an object", item.excerpt());
  }
  return objects;
}

Json as_function(Json function) {
  Json wrapped = Json::object();
  wrapped.add("type", Json::string("function"));
  wrapped.add("function", std::move(function));
  return wrapped;
}

/// Llama, LangChain and Anthropic each have their own word for a call's arguments.
void rename_arguments(Json& function) {
  for (const char* word : {"parameters", "args", "input"}) {
    const auto member = std::ranges::find(function.items, word, &Json::key);
    if (member != function.items.end() && !function["arguments"]) member->key = "arguments";
  }
}

/// In a call without arguments, an unknown key may hold them.
void refuse_unknown_keys(const Json& call, const std::string& name, const std::string& where) {
  constexpr std::string_view known[] = {"name", "id", "call_id", "type", "index", "function"};
  for (const Json& member : call.items) {
    if (std::ranges::count(known, member.key) == 0)
      refuse(where, R"(the call of {} has {} but no "arguments" beside its "name")", Json::string(name).excerpt(),
             Json::string(member.key).excerpt());
  }
}

}  // namespace

Json tools_of_row(const Json& row, const std::string& where) {
  Json tools = Json::array();
  for (const bool is_older : {false, true}) {
    if (!tools.items.empty()) break;
    for (auto& [tool, was_text] : listed_objects(row[is_older ? "functions" : "tools"], where)) {
      if (!was_text) unpad_schema(tool);
      tools.items.push_back(is_older && !tool["function"] ? as_function(std::move(tool)) : std::move(tool));
    }
  }
  return tools.items.empty() ? Json() : tools;
}

Json calls_of_message(const Json& message, const Json& tools, const std::string& where) {
  Json calls = Json::array();
  for (const bool is_older : {false, true}) {
    if (!calls.items.empty()) break;
    for (auto& [call, was_text] : listed_objects(message[is_older ? "function_call" : "tool_calls"], where)) {
      std::erase_if(call.items, [](const Json& member) { return !member; });
      if (is_older && call.items.empty()) continue;
      Json& function = call["function"] ? call.member("function") : call;
      const std::string name = function["name"].text;
      if (name.empty()) refuse(where, "the call {} has no \"name\"", call.excerpt());
      std::erase_if(function.items, [](const Json& member) { return !member; });
      rename_arguments(function);
      if (!function["arguments"]) {
        refuse_unknown_keys(function, name, where);
        refuse_unknown_keys(call, name, where);
      }
      if (!was_text && function["arguments"]) {
        const auto tool = std::ranges::find_if(
            tools.items, [&](const Json& each) { return member_of_tool(each, "name").text == name; });
        const Json unknown;
        unpad_value(function.member("arguments"),
                    tool != tools.items.end() ? member_of_tool(*tool, "parameters") : unknown);
      }
      calls.items.push_back(is_older ? as_function(std::move(call)) : std::move(call));
    }
  }
  return calls;
}

}  // namespace tessera::detail
