#pragma once
// Suggestions for a config's keys and kinds. They are stricter than `did_you_mean`, because names that are alike often
// ask for different maths: qwen2 and qwen3, or attn_factor and attention_factor.

#include <string>
#include <string_view>
#include <vector>

namespace tessera::detail {

/// "; did you mean 'x'?" if `word` is a slip of the finger for exactly one of `names`, and otherwise "".
std::string suggest_for_typo(std::string_view word, const std::vector<std::string>& names);

/// The same for a key that the user typed, which may also leave out words of exactly one of `keys`.
std::string suggest_for_typed_key(std::string_view word, const std::vector<std::string>& keys);

}  // namespace tessera::detail
