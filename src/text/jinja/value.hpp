#pragma once
// The values of a chat template, which behave as Python's do.

#include <memory>
#include <optional>

#include "formats/json.hpp"
#include "text/jinja/text.hpp"

namespace tessera::detail::jinja {

struct Node;
struct Entry;
using Entries = std::vector<Entry>;

struct Value {
  enum class Kind : std::uint8_t { undefined, none, boolean, integer, real, string, list, dict, space, function };
  /// Python's types that share a kind. A string is `markup` after `| safe`, and a `view` is a dict's keys, values or
  /// items. What `select` and `map` give is a `generator`, which is always true and can be read once.
  enum class Form : std::uint8_t { plain, markup, tuple, range, view, generator };

  Kind kind = Kind::undefined;
  Form form = Form::plain;
  std::int64_t whole = 0;  ///< A boolean's or an integer's value, a container's depth, or a macro's scope.
  /// A string, a real's literal, or the name of a function, of `loop` or of what is undefined.
  std::shared_ptr<const Text> text{};
  std::shared_ptr<Entries> entries{};  ///< The contents of a list (with empty keys), a dict or a namespace.
  const Node* definition = nullptr;    ///< A macro's node.
  std::size_t inner_bytes = 0;         ///< The size of a container's entries at any depth, as if nothing were shared.
  Origin origin{};                     ///< The origin of its spelling and its keys. A string's bytes have their own.

  static Value named(Kind kind, std::string_view name) { return {.kind = kind, .text = std::make_shared<Text>(name)}; }
  static Value undefined(std::string_view name) { return named(Kind::undefined, name); }
  static Value none() { return {Kind::none}; }
  static Value boolean(bool value) { return {.kind = Kind::boolean, .whole = value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {.kind = Kind::integer, .whole = value}; }
  static Value string(Text value, Form form = Form::plain);
  static Value string(std::string_view value, const Origin& origin = {}) { return string(Text(value, origin)); }
  static Value container(Kind kind, Entries entries, const Origin& origin = {});
  static Value list(Entries entries, Form form = Form::plain);
  /// Converts JSON, and gives `origin` to every value in it.
  static Value from(const Json& json, const Origin& origin = {});

  bool is_whole() const { return kind == Kind::integer || kind == Kind::boolean; }
  bool is_number() const { return is_whole() || kind == Kind::real; }
  /// Whether it is a list that takes an index.
  bool is_indexed() const { return kind == Kind::list && form != Form::view && form != Form::generator; }
  /// Neither undefined nor none.
  bool is_given() const { return kind != Kind::undefined && kind != Kind::none; }
  std::string_view view() const { return text ? text->view() : std::string_view(); }
  /// The bytes that comparing or writing the whole value touches.
  std::size_t bytes() const { return (text ? text->memory() : 0) + inner_bytes; }
  bool truth() const;
  /// These three accessors throw for a value of another kind.
  double number() const;
  std::int64_t index() const;
  const Text& characters() const;

  /// What a loop visits: a list's items, a dict's keys or a string's characters. This uses up a generator.
  std::shared_ptr<const Entries> items() const;
  /// `value[key]`, which prefers a member or an item to a method. Undefined if there is neither.
  Value at(const Value& key) const;
  /// `value.name`, which prefers a method.
  Value attribute(const Value& name) const;

  /// As Python's `str`.
  Text str() const;
  /// Describes the value for error messages.
  std::string description() const;
};

struct Entry {
  std::string key;
  Value value;
};

/// The options of Python's `json.dumps`.
struct JsonStyle {
  std::optional<std::int64_t> indent{};
  std::string comma = ", ", colon = ": ";
  bool ascii = false, sorted = false;
};

Text json_of(const Value& value, const JsonStyle& style = {});

const Value* find_entry(const Entries& entries, std::string_view key);
void set_entry(Entries& entries, std::string_view key, Value value);

bool equal(const Value& a, const Value& b);
/// Throws unless both are strings or both are numbers.
bool is_less(const Value& a, const Value& b);

}  // namespace tessera::detail::jinja
