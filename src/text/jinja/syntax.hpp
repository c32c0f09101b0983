#pragma once
// A template as tokens and as a tree.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace tessera::detail::jinja {

struct Token {
  enum class Kind : std::uint8_t { text, open_output, open_statement, close, name, symbol, string, number, end };

  Kind kind = Kind::end;
  std::string text{};
  int line = 0;
};

/// Throws an `InputError` if it is too long for a template.
void check_source_size(std::string_view source, const std::string& origin);

/// Lexes a template, and strips the white space around tags as transformers does: `trim_blocks` and `lstrip_blocks`.
std::vector<Token> tokens_of(std::string_view source, const std::string& origin);

struct Node {
  /// The comments list the children.
  enum class Kind : std::uint8_t {
    literal,
    name,
    list,        ///< The items. It is a tuple if its name is "tuple".
    dict,        ///< Keys and values in turn.
    member,      ///< The object and the key.
    attribute,   ///< The object and the name after its dot.
    slice,       ///< The object, start, stop and step.
    call,        ///< The arguments.
    method,      ///< The object and the arguments.
    filter,      ///< The value to filter and the arguments.
    test,        ///< The value to test and the arguments.
    keyword,     ///< An argument's value, a dict of them if the name is "**", or a parameter's default.
    negation,    ///< The operand of `not`.
    binary,      ///< Two operands.
    choice,      ///< The condition and the true and false branches, in an expression or an `if` statement.
    sequence,    ///< Statements.
    output,      ///< An expression.
    capture,     ///< A sequence, whose text is the value.
    generation,  ///< A sequence, whose text a model is to learn.
    loop,        ///< The targets, the items, their condition, the body, and the `else` branch.
    assign,      ///< The targets and the value.
    macro,       ///< The body and the parameters.
    loop_exit,   ///< `break` or `continue`.
  };

  Kind kind = Kind::literal;
  int line = 0;
  std::string name{};  ///< An identifier or an operator.
  std::vector<Node> children{};
  Value value{};  ///< A literal's value.
  int height = 1;
};

/// Throws an `InputError` that starts with `origin` and gives the line.
Node parse(std::string_view source, const std::string& origin);

/// The last step of `parse`. It starts each block by hiding the names that are its own.
void resolve_scopes(Node& root);

/// Runs a parsed template. It throws as `parse` does. The result records where each byte came from.
Text render(const Node& root, Entries variables, const std::string& origin);

}  // namespace tessera::detail::jinja
