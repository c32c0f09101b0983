#pragma once
// A JSON document within fixed limits. It keeps the order of keys and the spelling of fractions, and spares its users
// from compiling the parser.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tessera::detail {

inline constexpr std::int64_t max_json_bytes = std::int64_t{32} << 20;
inline constexpr std::int64_t max_json_depth = 32;
inline constexpr std::size_t max_json_key_bytes = 4096;
inline constexpr std::int64_t max_json_values = 2'000'000;
/// The most values in a file of settings, which lists no vocabulary and no tensors.
inline constexpr std::int64_t max_setting_values = 200'000;

struct Json {
  enum class Kind : std::uint8_t { null, boolean, number, string, array, object };

  Kind kind = Kind::null;
  std::string text;         ///< A string's characters, or the literal of a number or a boolean.
  std::vector<Json> items;  ///< An array's elements or an object's members.
  std::string key;          ///< The name, if the value is an object's member.

  static Json string(std::string value) { return {Kind::string, std::move(value)}; }
  static Json integer(std::int64_t value) { return {Kind::number, std::to_string(value)}; }
  static Json number(double value);
  static Json boolean(bool value) { return {Kind::boolean, value ? "true" : "false"}; }
  static Json strings(const std::vector<std::string>& values);
  static Json array() { return {Kind::array}; }
  static Json object() { return {Kind::object}; }

  /// Throws an `InputError` that starts with `origin`, also for a repeated key.
  static Json parse(std::string_view source, const std::string& origin, std::int64_t max_values = max_json_values);
  /// The same for one line of a file, which `origin` names.
  static Json parse_line(std::string_view line, const std::string& origin);
  /// Parses a file.
  static Json read(const std::filesystem::path& path, std::int64_t max_values = max_json_values,
                   std::int64_t max_bytes = max_json_bytes);

  /// An object's member, or null. The search is linear.
  const Json* find(std::string_view name) const;
  /// An object's member, or a JSON null if there is none.
  const Json& operator[](std::string_view name) const;
  /// Whether the value is not null.
  explicit operator bool() const { return kind != Kind::null; }
  /// An object's member, which is added as a null if absent.
  Json& member(std::string_view name);
  /// Replaces a member in its place, or adds it.
  void set(std::string_view name, Json value);
  /// Adds a member whose name is known to be new.
  void add(std::string name, Json value);

  /// A number that is whole and fits, however it is spelled.
  std::optional<std::int64_t> as_integer() const;
  std::optional<double> as_number() const;

  /// The value as JSON text, on one line if `indent` is 0.
  std::string dump(int indent = 0) const;
  /// The value as JSON text, cut short enough for a message.
  std::string excerpt() const;
};

}  // namespace tessera::detail
