#include "tessera/train/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "tessera/formats/run_file.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

std::vector<AnySetting*> joined(std::initializer_list<std::vector<AnySetting*>> lists) {
  std::vector<AnySetting*> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

KnownOptions options_of(const std::vector<AnySetting*>& settings) {
  KnownOptions known;
  for (const AnySetting* setting : settings) {
    const SettingInfo& info = setting->info();
    KnownOption option{std::holds_alternative<bool>(setting->value())                       ? Takes::nothing
                       : std::holds_alternative<std::vector<std::string>>(setting->value()) ? Takes::many_values
                                                                                            : Takes::one_value,
                       {std::string(info.name), std::string(info.excludes), std::string(info.opposite)},
                       info.needs.empty()};
    for (const AnySetting* other : settings) {
      if (other->info().excludes == info.name) option.rivals.emplace_back(other->info().name);
    }
    known[std::string(info.name)] = option;
    option.takes_false = false;
    if (!info.opposite.empty()) known[std::string(info.opposite)] = option;
  }
  return known;
}

}  // namespace

void ModelSettings::choose_dtype_for(DeviceKind kind) {
  if (kind == DeviceKind::cuda && !dtype.given()) dtype.assume("bfloat16");
}

std::vector<AnySetting*> DataSettings::all() { return joined({list_.all(), FileSettings::all()}); }

TrainSettings::TrainSettings() = default;

std::vector<AnySetting*> TrainSettings::all() {
  return joined({training_.all(), ModelSettings::all(), DataSettings::all(), saving_.all(), ExportSettings::all()});
}

void TrainSettings::set(std::string_view option) {
  const std::size_t equals = option.find('=');
  const std::string name(option.substr(0, equals));
  const std::vector<AnySetting*> settings = all();
  require_known_option(name, options_of(settings));
  AnySetting& setting = **std::ranges::find_if(
      settings, [&](const AnySetting* entry) { return entry->info().name == name || entry->info().opposite == name; });
  if (equals == std::string_view::npos && !std::holds_alternative<bool>(setting.value()))
    throw InputError(fmt::format("{0} needs a value, as in {0}=VALUE", name));

  AnySetting::Value value = setting.parse(equals == std::string_view::npos ? "true" : option.substr(equals + 1));
  if (name == setting.info().opposite) value = !std::get<bool>(value);
  if (auto* words = std::get_if<std::vector<std::string>>(&value); words != nullptr && setting.given()) {
    const auto& earlier = std::get<std::vector<std::string>>(setting.value());
    words->insert(words->begin(), earlier.begin(), earlier.end());
  }
  setting.give(std::move(value));
}

void TrainSettings::read(const std::filesystem::path& file) {
  KnownOptions known = options_of(all());
  known["--json"].takes_false = false;  // Only the program prints.
  std::set<std::string> given;
  for (const AnySetting* setting : all()) {
    if (setting->given()) given.emplace(setting->info().name);
  }
  const std::vector<std::string> words = read_run_file(file, known, given);
  // Overrides add up and the later one wins, so the file's go first.
  const std::vector<std::string> own_overrides = *overrides;
  overrides.assume(std::vector<std::string>());
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string& name = *word;
    if (name == "--json") continue;
    set(name.ends_with("=false") || known.at(name).takes == Takes::nothing ? name : name + '=' + *++word);
  }
  for (const std::string& assignment : own_overrides) set("--set=" + assignment);
  run_file = file;
}

}  // namespace tessera
