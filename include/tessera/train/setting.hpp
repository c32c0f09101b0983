#pragma once
// A setting is a value with one declaration, which drives its option, its key in a run file and its record in a
// checkpoint. settings.hpp has the declarations.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace tessera {

/// What a checkpoint keeps of a setting, and what a resumed run does with that.
enum class OnResume : std::uint8_t {
  kept,        ///< The run keeps its value, unless a new one is given.
  inherited,   ///< The run keeps its value if the model or the data is left out too. It is free to change.
  data_order,  ///< As `inherited`, but it decides which rows come when, so a change is refused.
  copied,      ///< It names a file that the checkpoint has a copy of.
  forgotten,   ///< It belongs to one invocation.
};

/// How a command line spells a setting's value.
enum class SettingSyntax : std::uint8_t {
  plain,     ///< One word, or for a list all the words that follow.
  repeated,  ///< A list whose option is repeated for each word.
  commas,    ///< A list with commas between its words.
  size,      ///< Bytes, which may have a unit.
};

/// The numbers that a setting may have, with both ends.
struct SettingRange {
  double least = 0;    ///< The smallest.
  double most = 1e15;  ///< The largest.
};

/// All that is declared of a setting but its type and its default. The texts must be literals.
struct SettingInfo {
  std::string_view name;                        ///< Such as "--lr". Checkpoints store the value under it.
  std::string_view help;                        ///< One line for `--help`.
  OnResume on_resume = OnResume::kept;          ///< By default a resumed run loses nothing.
  std::optional<SettingRange> range{};          ///< For a number.
  std::vector<std::string> choices{};           ///< For words. None means any.
  SettingSyntax syntax = SettingSyntax::plain;  ///< Matters only on a command line.
  std::string_view needs{};                     ///< A setting without which this one is refused.
  std::string_view excludes{};                  ///< A setting with which it is refused.
  std::string_view opposite{};                  ///< For a flag without a default: the option that makes it false.
};

class AnySetting;

/// The settings of a struct, in the order of their declarations. It must be a member of that struct, ahead of them.
class SettingList {
 public:
  /// The settings of the struct that this list is in.
  std::vector<AnySetting*> all();

 private:
  friend class AnySetting;

  std::vector<std::ptrdiff_t> offsets_;  // Unlike addresses, these are also right in a copy of the struct.
};

/// A setting of any type, for code that handles all of them alike.
class AnySetting {
 public:
  /// A flag, a number, a word or a list of words.
  using Value = std::variant<bool, std::int64_t, std::uint64_t, double, std::string, std::vector<std::string>>;

  /// Its declaration.
  const SettingInfo& info() const { return info_; }
  /// Whether the user chose the value. A resumed run and the defaults that depend on the model replace only others.
  bool given() const { return given_; }
  /// False for a setting that has no default, until it gets a value.
  bool has_value() const { return has_value_; }
  /// The value. Without one it is a zero of the setting's type.
  const Value& value() const { return value_; }
  /// The value as a command line spells it, with spaces between a list's words. Empty if there is none.
  std::string text() const;

  /// Sets a value of the setting's type, as the user's choice.
  void give(Value value);
  /// Sets such a value without changing whether it counts as given.
  void assume(Value value);
  /// Reads a value of the setting's type, as a command line spells it. Throws `InputError` if `word` is none.
  Value parse(std::string_view word) const;

 protected:
  /// Enters the setting in `list`.
  AnySetting(SettingList& list, SettingInfo info, Value value, bool has_value);
  /// Copies the declaration too, for a copy of the whole struct.
  AnySetting(const AnySetting&) = default;
  /// Takes the other's value, and keeps its own declaration. The value of a setting of another name counts as given.
  AnySetting& operator=(const AnySetting& other);
  /// Throws `InputError` unless there is a value.
  void require_value() const;

 private:
  SettingInfo info_;
  Value value_;
  bool has_value_;
  bool given_ = false;
};

/// A setting whose values are of type `T`. Assign to it to give it a value, and read that with `*`.
template <class T>
class Setting : public AnySetting {
 public:
  /// Declares a setting that has no default.
  Setting(SettingList& list, SettingInfo info) : AnySetting(list, std::move(info), T(), false) {}
  /// Declares one that has.
  Setting(SettingList& list, T usual, SettingInfo info) : AnySetting(list, std::move(info), std::move(usual), true) {}

  /// Sets the value, as the user's choice.
  Setting& operator=(T chosen) {
    give(std::move(chosen));
    return *this;
  }

  /// The value. Throws `InputError` if there is none.
  const T& operator*() const {
    require_value();
    return std::get<T>(value());
  }
  /// The value's members.
  const T* operator->() const { return &**this; }
  /// The value, if there is one.
  std::optional<T> find() const { return has_value() ? std::optional(**this) : std::nullopt; }
  /// The value, or else `fallback`.
  T value_or(T fallback) const { return has_value() ? **this : std::move(fallback); }
};

/// The bytes in a size such as "4096", "500MB" or "79.6 GiB". None for any other text, and for less than one byte.
std::optional<std::int64_t> parse_size(std::string_view text);

/// Throws `InputError` for a given value that its declaration does not allow, alone or beside the others.
void check_settings(const std::vector<AnySetting*>& settings);

}  // namespace tessera
