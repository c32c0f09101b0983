#pragma once
// Spelling suggestions for error messages.

#include <string>
#include <string_view>
#include <vector>

namespace tessera {

/// "; did you mean 'x'?" for the candidate nearest to `word`, or "" if none is near enough to be a typo.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace tessera
