#include "arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <set>
#include <sstream>
#include <type_traits>

#include "tessera/formats/run_file.hpp"
#include "tessera/runtime/error.hpp"
#include "tessera/runtime/suggest.hpp"

namespace tessera::cli {
namespace {

CLI::Option* add_flag_for(CLI::App& command, AnySetting& setting) {
  const SettingInfo& info = setting.info();
  const std::string name(info.name);
  CLI::Option* flag = command.add_flag_function(
      name, [&setting](std::int64_t count) { setting.give(count > 0); }, std::string(info.help));
  if (info.opposite.empty()) return flag;
  command.add_flag_callback(
             std::string(info.opposite), [&setting] { setting.give(false); }, "The opposite of " + name)
      ->excludes(flag);
  return flag;
}

void add_option_for(CLI::App& command, AnySetting& setting) {
  const SettingInfo& info = setting.info();
  const auto add = [&]<class T>(const T& /*usual*/) {
    if constexpr (std::is_same_v<T, bool>) {
      return add_flag_for(command, setting);
    } else {
      CLI::Option* option = command.add_option_function<T>(
          std::string(info.name), [&setting](const T& value) { setting.give(value); }, std::string(info.help));
      if (std::is_same_v<T, std::vector<std::string>>) option->take_all();
      return option->default_str(setting.text());
    }
  };
  CLI::Option* option = std::visit(add, setting.value());
  if (info.range) option->transform(at_least(info.range->least, info.range->most));
  if (!info.choices.empty()) option->check(CLI::IsMember(info.choices));
  if (info.syntax == SettingSyntax::repeated) option->allow_extra_args(false);
  if (info.syntax == SettingSyntax::commas) option->delimiter(',');
  if (info.syntax == SettingSyntax::size) option->transform(byte_size(false));  // The later transform runs first.
}

KnownOptions options_of(const CLI::App& command) {
  KnownOptions known;
  for (const CLI::Option* option : command.get_options()) {
    const bool repeats = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
    KnownOption entry{option->get_items_expected_max() == 0 ? Takes::nothing
                      : repeats                             ? Takes::many_values
                                                            : Takes::one_value,
                      {},
                      option->get_needs().empty()};
    for (const CLI::Option* rival : option->get_excludes()) entry.rivals.push_back(rival->get_name());
    for (const std::string& name : option->get_lnames()) entry.rivals.push_back("--" + name);
    for (const std::string& name : option->get_lnames()) known["--" + name] = entry;
  }
  return known;
}

/// A script may override a setting by repeating it. Whoever repeats one of these options means both.
void require_replaceable(const std::string& name) {
  if (name == "--prompt-ids")
    throw InputError(name +
                     R"( is given twice. For several prompts, give --prompts a file of lines like {"ids": [1, 2]}.)");
  if (name == "--prompts" || name == "--system" || name == "--config" || name == "--rows")
    throw InputError(name + " is given twice, but takes one value. Join the two.");
}

}  // namespace

CLI::Validator at_least(double least, double most) {
  const auto check = [least, most](std::string& text) -> std::string {
    while (text.size() > 1 && text[0] == '0' && std::isdigit(static_cast<unsigned char>(text[1])) != 0)
      text.erase(0, 1);
    double value = 0;
    if (CLI::detail::lexical_cast(text, value) && value >= least && value <= most) {
      if (value == std::trunc(value) && value < 0x1p53) text = std::to_string(static_cast<std::int64_t>(value));
      return "";
    }
    std::ostringstream message;
    message.precision(10);
    message << "'" << text << "' is not a number from " << least << " to " << most;
    return message.str();
  };
  return {check, ""};
}

CLI::Validator byte_size(bool needs_unit) {
  const auto convert = [needs_unit](std::string& text) -> std::string {
    const std::optional<std::int64_t> bytes = parse_size(text);
    if (!bytes || (needs_unit && std::isalpha(static_cast<unsigned char>(text.back())) == 0))
      return "'" + text + "' is not a size with a unit, such as 80GiB or 141GB";
    text = std::to_string(*bytes);
    return "";
  };
  return {convert, ""};
}

void add_settings(CLI::App& command, const std::vector<AnySetting*>& settings) {
  for (AnySetting* setting : settings) {
    if (command.get_option_no_throw(std::string(setting->info().name)) == nullptr) add_option_for(command, *setting);
  }
  for (const AnySetting* setting : settings) {
    const SettingInfo& info = setting->info();
    CLI::Option* option = command.get_option(std::string(info.name));
    if (!info.needs.empty()) option->needs(command.get_option(std::string(info.needs)));
    if (!info.excludes.empty()) option->excludes(command.get_option(std::string(info.excludes)));
  }
}

Arguments complete_arguments(CLI::App& app, std::vector<std::string> words) {
  if (words.empty() || words[0].starts_with('-')) return {std::move(words), ""};
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (std::ranges::count(names, words[0]) == 0)
    throw InputError("'" + words[0] + "' is no command that --help lists" + did_you_mean(words[0], names));

  const KnownOptions known = options_of(*app.get_subcommand(words[0]));
  std::set<std::string> given;
  std::map<std::string, std::string> values;
  std::vector<std::string> notes;
  for (std::size_t i = 1; i < words.size() && words[i] != "--"; ++i) {
    const std::string& word = words[i];
    if (!word.starts_with("--")) continue;
    const std::string name = word.substr(0, word.find('='));
    require_known_option(name, known);
    if (!given.insert(name).second) require_replaceable(name);
    const bool value_follows = name == word && known.at(name).takes != Takes::nothing && i + 1 < words.size();
    i += value_follows ? 1 : 0;
    if (known.at(name).takes != Takes::one_value) continue;
    const std::string value = value_follows ? words[i] : word.substr(std::min(word.size(), name.size() + 1));
    if (values.contains(name) && values[name] != value)
      notes.push_back(fmt::format("{} is given twice: '{}' replaces '{}'", name, value, values[name]));
    values[name] = value;
  }
  const std::string run_file = values["--config"];
  if (!run_file.empty()) {
    const std::vector<std::string> more = read_run_file(run_file, known, given);
    words.insert(words.begin() + 1, more.begin(), more.end());
  }
  return {std::move(words), run_file, std::move(notes)};
}

}  // namespace tessera::cli
