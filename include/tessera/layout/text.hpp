#pragma once
// Strings that exist during compilation.

#include <cstddef>
#include <string_view>

namespace tessera {

/// A string literal as a template argument.
template <std::size_t N>
struct Text {
  char chars[N]{};  ///< With a closing null.

  /// Implicit, so that a literal can be the argument.
  constexpr Text(const char (&literal)[N]) : Text(std::string_view(literal, N - 1)) {}
  /// `text` has `N - 1` characters.
  constexpr explicit Text(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) chars[i] = text[i];
  }

  /// The characters, without the closing null.
  constexpr std::string_view view() const { return {chars, N - 1}; }
};

namespace detail {

/// Builds a string during compilation. What does not fit is dropped.
template <std::size_t Capacity>
class TextBuffer {
 public:
  constexpr TextBuffer& operator<<(char c) {
    if (size_ < Capacity) chars_[size_++] = c;
    return *this;
  }
  constexpr TextBuffer& operator<<(std::string_view text) {
    for (const char c : text) *this << c;
    return *this;
  }

  constexpr std::size_t size() const { return size_; }
  constexpr std::string_view view() const { return {chars_, size_}; }

 private:
  char chars_[Capacity]{};
  std::size_t size_ = 0;
};

/// The two texts with a space between them.
template <std::size_t A, std::size_t B>
constexpr Text<A + B> spaced(const Text<A>& a, const Text<B>& b) {
  return Text<A + B>((TextBuffer<A + B>() << a.view() << ' ' << b.view()).view());
}

}  // namespace detail
}  // namespace tessera
