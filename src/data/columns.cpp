#include <algorithm>
#include <map>

#include "runtime/refuse.hpp"
#include "tessera/data/token_data.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {

Columns Columns::parse(std::string_view list) {
  const std::map<std::string, std::string Columns::*> parts{
      {"text", &Columns::text},   {"messages", &Columns::messages},     {"prompt", &Columns::prompt},
      {"input", &Columns::input}, {"completion", &Columns::completion}, {"system", &Columns::system},
      {"tools", &Columns::tools}, {"chosen", &Columns::chosen},         {"rejected", &Columns::rejected}};
  Columns columns;
  while (!list.empty()) {
    list.remove_prefix(std::min(list.find_first_not_of(' '), list.size()));
    const std::string item(list.substr(0, list.find(','))), part = item.substr(0, item.find('='));
    list.remove_prefix(std::min(item.size() + 1, list.size()));
    if (!parts.contains(part)) {
      std::vector<std::string> known(parts.size());
      std::ranges::transform(parts, known.begin(), [](const auto& entry) { return entry.first; });
      detail::refuse("--columns",
                     "takes PART=COLUMN, and '{}' is none of text, messages, prompt, input, completion, system, tools, "
                     "chosen and rejected{}",
                     part, did_you_mean(part, known));
    }
    std::string& name = columns.*parts.at(part);
    if (!name.empty()) detail::refuse("--columns", "names the {} twice", part);
    name = part == item ? part : item.substr(part.size() + 1);
    if (name.empty()) detail::refuse("--columns", "'{}' names no column", item);
  }
  columns.check();
  return columns;
}

void Columns::check() const {
  const bool has_pair = !prompt.empty() || !input.empty() || !completion.empty();
  if (std::ranges::count(std::initializer_list<bool>{!text.empty(), !messages.empty(), has_pair}, true) > 1)
    detail::refuse("--columns", "takes only one of text, messages, and prompt with completion");
  if (!text.empty() && !(system.empty() && tools.empty()))
    detail::refuse("--columns", "system and tools belong to a chat, not to a text");
}

}  // namespace tessera
