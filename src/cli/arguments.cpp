#include "cli/arguments.hpp"

#include <algorithm>
#include <set>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::cli {
namespace {

using detail::Json;

/// `dashes` is how the user writes an option's name.
std::string nearest_option(const std::string& name, const KnownOptions& known, const std::string& dashes) {
  std::vector<std::string> names;
  for (const auto& option : known) names.push_back(option.first.substr(2));
  std::string suggestion = detail::did_you_mean(name.substr(2), names);
  return suggestion.empty() ? suggestion : suggestion.insert(suggestion.find('\'') + 1, dashes);
}

/// Each value that an entry of the run file gives to its option.
std::vector<std::string> values_of(const Json& entry, const std::string& name, Takes takes, const std::string& where) {
  std::vector<std::string> values;
  if (entry.kind == Json::Kind::object && (name == "--set" || name == "--mesh")) {
    for (const Json& member : entry.items) {
      const std::optional<std::int64_t> whole = name == "--mesh" ? member.as_integer() : std::nullopt;
      const std::string text = whole                               ? std::to_string(*whole)
                               : member.kind == Json::Kind::string ? member.text
                                                                   : member.dump();
      if (name == "--mesh" && !values.empty()) {
        values[0] += "," + member.key + "=" + text;
      } else {
        values.push_back(member.key + "=" + text);
      }
    }
    return values;
  }
  const bool is_list = entry.kind == Json::Kind::array && takes == Takes::many_values;
  for (const Json& value : is_list ? entry.items : std::vector{entry}) {
    if (value.kind != Json::Kind::string && value.kind != Json::Kind::number) {
      detail::refuse(where, "\"{}\" takes a string or a number, not {}", entry.key, value.excerpt());
    }
    values.push_back(value.text);
  }
  return values;
}

void add_run_file(Arguments& arguments, const KnownOptions& known, const std::set<std::string>& given) {
  const Json file = Json::read(arguments.run_file);
  if (file.kind != Json::Kind::object)
    detail::refuse(arguments.run_file, R"(is not an object of options, such as {{"lr": 1e-4}})");
  const detail::SharedBytes text = detail::InputFile(arguments.run_file).map();
  std::set<std::string> seen;
  for (std::size_t place = 0; const Json& entry : file.items) {
    place = std::min(text.bytes.find('"' + entry.key + '"', place), text.bytes.size());
    const std::string where =
        fmt::format("{}: line {}", arguments.run_file, 1 + std::ranges::count(text.bytes.substr(0, place), '\n'));
    std::string name = entry.key.starts_with("--") ? entry.key : "--" + entry.key;
    std::ranges::replace(name, '_', '-');
    if (!known.contains(name) || name == "--config")
      detail::refuse(where, "\"{}\" is no option of this command{}", entry.key,
                     name == "--config" ? "'s run file" : nearest_option(name, known, ""));
    if (!seen.insert(name).second) detail::refuse(where, "{} is given twice", name);
    // Settings add up, and the later one wins.
    const bool overridden =
        std::ranges::any_of(known.at(name).rivals, [&](const std::string& rival) { return given.contains(rival); });
    if (!entry || (overridden && name != "--set")) continue;
    std::vector<std::string> words;
    if (known.at(name).takes == Takes::nothing) {
      if (entry.kind != Json::Kind::boolean)
        detail::refuse(where, "\"{}\" takes true or false, not {}", entry.key, entry.excerpt());
      if (entry.text == "true") words.push_back(name);
    } else {
      for (const std::string& value : values_of(entry, name, known.at(name).takes, where))
        words.insert(words.end(), {name, value});
    }
    arguments.words.insert(arguments.words.begin(), words.begin(), words.end());
  }
}

}  // namespace

Arguments complete_arguments(std::vector<std::string> words, const KnownOptions& known) {
  Arguments arguments{std::move(words), ""};
  std::set<std::string> given;
  for (std::size_t i = 0; i < arguments.words.size() && arguments.words[i] != "--"; ++i) {
    const std::string& word = arguments.words[i];
    if (!word.starts_with("--")) continue;
    const std::string name = word.substr(0, word.find('='));
    if (!known.contains(name))
      throw InputError(fmt::format("{} is no option of this command{}", name, nearest_option(name, known, "--")));
    given.insert(name);
    const bool value_follows = name == word && known.at(name).takes != Takes::nothing && i + 1 < arguments.words.size();
    i += value_follows ? 1 : 0;
    if (name == "--config")
      arguments.run_file = value_follows ? arguments.words[i] : word.substr(std::min(word.size(), name.size() + 1));
  }
  if (!arguments.run_file.empty()) add_run_file(arguments, known, given);
  return arguments;
}

}  // namespace tessera::cli
