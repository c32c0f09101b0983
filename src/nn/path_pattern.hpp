#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tessera::detail {

/// A user's regular expression for parameters' paths. RE2 matches it, so it never backtracks and its memory is limited.
///
/// The syntax is ECMAScript's, without back-references.
class PathPattern {
 public:
  /// Throws an `InputError` that opens with `origin` if `pattern` is no such expression, or is too large.
  PathPattern(const std::string& origin, const std::string& pattern);

  /// Whether it matches all of `path`.
  bool matches(std::string_view path) const;
  /// Whether it matches some part of `path`.
  bool occurs_in(std::string_view path) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tessera::detail
