#pragma once
// The values of a chat template, which behave as Python's do.

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"

namespace tessera::detail::jinja {

/// A template comes with a model, so what it can build is bounded.
inline constexpr std::size_t max_value_bytes = 16 << 20, max_items = 100'000, max_keys = 4096;

/// What goes wrong in an expression. The renderer adds where.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Node;
struct Entry;
using Entries = std::vector<Entry>;

struct Value {
  enum class Kind : std::uint8_t { undefined, none, boolean, integer, real, string, list, dict, space, macro };

  Kind kind = Kind::undefined;
  std::int64_t whole = 0;              ///< Of a boolean or an integer. A container's depth.
  std::string text{};                  ///< A string, a real's literal, or the name of what is undefined.
  std::shared_ptr<Entries> entries{};  ///< Of a list, whose keys are empty, a dict or a namespace.
  const Node* definition = nullptr;    ///< Of a macro.
  std::size_t inner_bytes = 0;         ///< Of a container's entries, at any depth and as if nothing were shared.

  static Value undefined(std::string name) { return {Kind::undefined, 0, std::move(name)}; }
  static Value none() { return {Kind::none}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {Kind::integer, value}; }
  static Value string(std::string value);
  static Value container(Kind kind, Entries entries);
  static Value list(Entries entries);
  static Value from(const Json& json);

  bool is_whole() const { return kind == Kind::integer || kind == Kind::boolean; }
  bool is_number() const { return is_whole() || kind == Kind::real; }
  /// What it takes to copy, compare or write all of it.
  std::size_t bytes() const { return text.size() + inner_bytes; }
  bool truth() const;
  /// These throw for any other kind.
  double number() const;
  std::int64_t index() const;
  const std::string& characters() const;

  /// What a loop visits: a list's items, a dict's keys or a string's characters.
  std::shared_ptr<const Entries> items() const;
  /// A member, or an item counted from either end. Undefined if there is none.
  Value at(const Value& key) const;

  std::string str() const;
  /// As `json.dumps` writes it, on one line if `indent` is negative.
  std::string json(std::int64_t indent = -1) const;
  /// For messages.
  std::string description() const;
};

struct Entry {
  std::string key;
  Value value;
};

const Value* find_entry(const Entries& entries, std::string_view key);
void set_entry(Entries& entries, std::string_view key, Value value);
/// Throws once the text is too long.
void append_text(std::string& text, std::string_view more);
/// Throws if a value of this size is too large.
void check_bytes(std::size_t bytes);
/// As `text.find(part)`, but never in quadratic time.
std::size_t find_text(std::string_view text, std::string_view part);
/// Where each character starts, and then the size.
std::vector<std::uint32_t> character_offsets(std::string_view text);

bool equal(const Value& a, const Value& b);

}  // namespace tessera::detail::jinja
