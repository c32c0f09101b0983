#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace tessera::detail {

inline constexpr std::size_t max_added_token_bytes = 1024;

/// A token that is found by its spelling, before any splitting or merging.
struct AddedToken {
  std::string text;
  std::int32_t id = 0;
  bool special = false;
  bool strips_left = false, strips_right = false;  ///< Whether it swallows the white space there.
};

class AddedTokens {
 public:
  struct Match {
    std::size_t start;
    const AddedToken* token;
  };

  /// The token's text must not be empty.
  void add(AddedToken token);
  bool empty() const { return tokens_.empty(); }

  /// The first added token at or after `from`. Of several that start at one place, the longest wins.
  std::optional<Match> find(std::string_view text, std::size_t from) const;

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  std::map<std::string, AddedToken, std::less<>> tokens_;  // A trie would take 100 bytes per byte of token text.
  std::array<bool, 256> can_start_{};
};

}  // namespace tessera::detail
