#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tessera/layout/fixed_list.hpp"
#include "tessera/layout/text.hpp"

namespace tessera {

/// The name of a dimension or a mesh axis. It is packed into words, so that comparing names costs the compiler little.
class Name {
 public:
  static constexpr std::size_t max_length = 24;  ///< In characters.

  /// The empty name.
  constexpr Name() = default;
  /// Throws `std::length_error` beyond `max_length`.
  constexpr Name(std::string_view text) {
    if (text.size() > max_length) throw std::length_error("tessera: a name has at most 24 characters");
    for (std::size_t i = 0; i < text.size(); ++i) {
      words_[i / 8] |= std::uint64_t{static_cast<unsigned char>(text[i])} << shift(i);
    }
  }
  /// From a string literal.
  constexpr Name(const char* text) : Name(std::string_view(text)) {}

  /// Whether it has no characters, which stands for no name.
  constexpr bool empty() const { return words_[0] == 0; }

  /// Its characters, during compilation. At run time, `to_string` is handier.
  constexpr detail::TextBuffer<max_length> text() const {
    detail::TextBuffer<max_length> out;
    for (std::size_t i = 0; i < max_length; ++i) {
      const auto c = static_cast<char>(words_[i / 8] >> shift(i));
      if (c == 0) break;
      out << c;
    }
    return out;
  }

  /// Compares the characters, with their case.
  friend constexpr bool operator==(const Name& a, const Name& b) {
    return a.words_[0] == b.words_[0] && a.words_[1] == b.words_[1] && a.words_[2] == b.words_[2];
  }
  /// Alphabetical order.
  friend constexpr bool operator<(const Name& a, const Name& b) {
    const std::size_t i = a.words_[0] != b.words_[0] ? 0 : a.words_[1] != b.words_[1] ? 1 : 2;
    return a.words_[i] < b.words_[i];
  }

 private:
  static constexpr std::size_t shift(std::size_t index) { return 56 - 8 * (index % 8); }

  std::uint64_t words_[3]{};
};

/// The name as it was written.
inline std::string to_string(const Name& name) { return std::string(name.text().view()); }

/// Dimension names, in order.
using Names = FixedList<Name, max_dimensions>;

/// Mesh axes. Where they split a dimension, the first is major.
using Axes = Names;

/// Such as "data,fsdp".
inline std::string to_string(const Names& names) {
  std::string text;
  for (const Name& name : names) text.append(text.empty() ? "" : ",").append(name.text().view());
  return text;
}

/// The names of `a`, then those of `b` that `a` lacks.
constexpr Names operator|(Names a, const Names& b) {
  for (const Name& name : b) {
    if (!a.contains(name)) a.push_back(name);
  }
  return a;
}

/// The names of `a` that `b` lacks.
constexpr Names operator-(const Names& a, const Names& b) {
  Names rest;
  for (const Name& name : a) {
    if (!b.contains(name)) rest.push_back(name);
  }
  return rest;
}

/// The names of `a` that `b` has too.
constexpr Names operator&(const Names& a, const Names& b) { return a - (a - b); }

}  // namespace tessera
