#include "tessera/formats/run_file.hpp"

#include <algorithm>

#include "formats/file.hpp"
#include "formats/json.hpp"
#include "runtime/refuse.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera {
namespace {

using detail::Json;

/// `dashes` is how the user writes an option's name.
std::string nearest_option(const std::string& name, const KnownOptions& known, const std::string& dashes) {
  std::vector<std::string> names;
  for (const auto& option : known) names.push_back(option.first.substr(2));
  std::string suggestion = did_you_mean(name.substr(std::min<std::size_t>(name.size(), 2)), names);
  return suggestion.empty() ? suggestion : suggestion.insert(suggestion.find('\'') + 1, dashes);
}

/// Each value that an entry of the run file gives to its option.
std::vector<std::string> option_values(const Json& entry, const std::string& name, Takes takes,
                                       const std::string& where) {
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

std::string option_name(const std::string& key) {
  std::string name = key.starts_with("--") ? key : "--" + key;
  std::ranges::replace(name, '_', '-');
  return name;
}

/// A flag that is false must not clash with an option that it excludes.
bool has_rival(const Json& options, const std::string& name, const KnownOption& option) {
  return std::ranges::any_of(options.items, [&](const Json& entry) {
    const std::string other = option_name(entry.key);
    return entry && other != name && std::ranges::count(option.rivals, other) > 0;
  });
}

}  // namespace

std::vector<std::string> read_run_file(const std::filesystem::path& file, const KnownOptions& known,
                                       const std::set<std::string>& given) {
  const Json options = Json::read(file);
  if (options.kind != Json::Kind::object)
    detail::refuse(file, R"(is not an object of options, such as {{"lr": 1e-4}})");
  const detail::SharedBytes text = detail::InputFile(file).map();
  std::vector<std::string> all_words;
  std::set<std::string> seen;
  for (std::size_t place = 0; const Json& entry : options.items) {
    place = std::min(text.bytes.find('"' + entry.key + '"', place), text.bytes.size());
    const std::string where =
        fmt::format("{}: line {}", file.string(), 1 + std::ranges::count(text.bytes.substr(0, place), '\n'));
    const std::string name = option_name(entry.key);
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
      if (entry.text == "true") {
        words.push_back(name);
      } else if (known.at(name).takes_false && !has_rival(options, name, known.at(name))) {
        words.push_back(name + "=false");
      }
    } else {
      for (const std::string& value : option_values(entry, name, known.at(name).takes, where))
        words.insert(words.end(), {name, value});
    }
    all_words.insert(all_words.begin(), words.begin(), words.end());
  }
  return all_words;
}

void require_known_option(const std::string& name, const KnownOptions& known) {
  if (!known.contains(name))
    throw InputError(fmt::format("{} is no option of this command{}", name, nearest_option(name, known, "--")));
}

}  // namespace tessera
