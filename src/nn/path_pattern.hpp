#pragma once

#include <regex>
#include <string>

#include "runtime/refuse.hpp"

namespace tessera::detail {

/// A user's regular expression for parameters' paths. `origin` opens the message if it is none.
inline std::regex path_pattern(const std::string& origin, const std::string& pattern) {
  try {
#ifdef __GLIBCXX__
    return std::regex(pattern, std::regex::ECMAScript | std::regex_constants::__polynomial);  // It never backtracks.
#else
    return std::regex(pattern);
#endif
  } catch (const std::regex_error& error) {
    refuse(origin, "'{}' is not a regular expression: {}", pattern, error.what());
  }
}

}  // namespace tessera::detail
