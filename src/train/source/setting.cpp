#include "tessera/train/setting.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <type_traits>

#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera {
namespace {

using Words = std::vector<std::string>;

/// A flag that is off or a text that is empty needs and excludes nothing.
bool is_in_force(const AnySetting& setting) {
  return setting.given() && !setting.text().empty() && setting.value() != AnySetting::Value(false);
}

void check_value(const AnySetting& setting) {
  const SettingInfo& info = setting.info();
  const auto check_word = [&](const std::string& word) {
    if (!info.choices.empty() && std::ranges::count(info.choices, word) == 0)
      throw InputError(fmt::format("{}: '{}' is not one of {}", info.name, word, fmt::join(info.choices, ", ")));
  };
  const auto check = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      check_word(value);
    } else if constexpr (std::is_same_v<T, Words>) {
      std::ranges::for_each(value, check_word);
    } else if (const auto number = static_cast<double>(value);
               info.range && (std::isnan(number) || number < info.range->least || number > info.range->most)) {
      throw InputError(fmt::format("{}: '{}' is not a number from {:.10g} to {:.10g}", info.name, value,
                                   info.range->least, info.range->most));
    }
  };
  std::visit(check, setting.value());
}

Words split_at_commas(std::string_view text) {
  Words words(1);
  for (const char c : text) {
    if (c == ',') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

/// A prefix is a power of 1000, or with an "i" of 1024. Case does not matter.
std::optional<double> bytes_in_unit(std::string_view spelled) {
  std::string unit;
  for (const char c : spelled) {
    if (c != ' ') unit += static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  if (unit.ends_with('b')) unit.pop_back();
  if (unit.empty()) return 1;
  const std::size_t prefix = std::string_view("kmgtpe").find(unit[0]);
  const bool is_binary = unit.substr(1) == "i";
  if (prefix == std::string_view::npos || (unit.size() > 1 && !is_binary)) return std::nullopt;
  return std::pow(is_binary ? 1024 : 1000, prefix + 1);
}

}  // namespace

std::optional<std::int64_t> parse_size(std::string_view text) {
  const std::size_t unit_at = text.find_last_of("0123456789") + 1;
  const double bytes = detail::parse_number<double>(text.substr(0, unit_at)).value_or(0) *
                       bytes_in_unit(text.substr(unit_at)).value_or(0);
  return bytes >= 1 && bytes <= 0x1p60 ? std::optional(static_cast<std::int64_t>(bytes)) : std::nullopt;
}

std::vector<AnySetting*> SettingList::all() {
  std::vector<AnySetting*> settings;
  settings.reserve(offsets_.size());
  for (const std::ptrdiff_t offset : offsets_)
    settings.push_back(reinterpret_cast<AnySetting*>(reinterpret_cast<char*>(this) + offset));
  return settings;
}

AnySetting::AnySetting(SettingList& list, SettingInfo info, Value value, bool has_value)
    : info_(std::move(info)), value_(std::move(value)), has_value_(has_value) {
  list.offsets_.push_back(reinterpret_cast<char*>(this) - reinterpret_cast<char*>(&list));
}

AnySetting& AnySetting::operator=(const AnySetting& other) {
  if (this == &other) return *this;
  if (info_.name != other.info_.name) {
    other.require_value();
    give(other.value_);
    return *this;
  }
  value_ = other.value_;
  has_value_ = other.has_value_;
  given_ = other.given_;
  return *this;
}

void AnySetting::require_value() const {
  if (!has_value_) throw InputError(fmt::format("{} has no value", info_.name));
}

std::string AnySetting::text() const {
  const auto spell = []<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Words>) {
      return fmt::format("{}", fmt::join(value, " "));
    } else {
      return fmt::format("{}", value);
    }
  };
  return has_value_ ? std::visit(spell, value_) : "";
}

void AnySetting::give(Value value) {
  assume(std::move(value));
  given_ = true;
}

void AnySetting::assume(Value value) {
  if (value.index() != value_.index()) throw InputError(fmt::format("{} takes a value of another type", info_.name));
  value_ = std::move(value);
  has_value_ = true;
}

AnySetting::Value AnySetting::parse(std::string_view word) const {
  if (info_.syntax == SettingSyntax::commas) return split_at_commas(word);
  if (info_.syntax == SettingSyntax::size) {
    if (const std::optional<std::int64_t> bytes = parse_size(word)) return *bytes;
    throw InputError(fmt::format("{}: '{}' is not a size, such as 500MB or 1.5GiB", info_.name, word));
  }
  const auto read = [&]<class T>(const T& /*present*/) -> Value {
    if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, Words>) {
      return T{std::string(word)};
    } else if constexpr (std::is_same_v<T, bool>) {
      if (word == "true" || word == "false") return word == "true";
      throw InputError(fmt::format("{}: '{}' is neither true nor false", info_.name, word));
    } else {
      if (const std::optional<T> exact = detail::parse_number<T>(word)) return *exact;
      const double number = detail::parse_number<double>(word).value_or(-1);  // So that 1e4 is an integer.
      if (number >= 0 && number < 0x1p53 && number == std::trunc(number)) return static_cast<T>(number);
      throw InputError(
          fmt::format("{}: '{}' is not a {}number", info_.name, word, std::is_integral_v<T> ? "whole " : ""));
    }
  };
  return std::visit(read, value_);
}

void check_settings(const std::vector<AnySetting*>& settings) {
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(settings,
                               [&](auto* other) { return other->info().name == name && is_in_force(*other); });
  };
  for (const AnySetting* setting : settings) {
    if (setting->given()) check_value(*setting);
    if (!is_in_force(*setting)) continue;
    const SettingInfo& info = setting->info();
    if (!info.needs.empty() && !has(info.needs)) throw InputError(fmt::format("{} requires {}", info.name, info.needs));
    if (has(info.excludes)) throw InputError(fmt::format("{} excludes {}", info.name, info.excludes));
  }
}

}  // namespace tessera
