#pragma once
// The stages from text to ids: added tokens, normal forms, splitting into words, and merging each word's bytes.

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <unordered_map>

#include "io/tokenizer/added_tokens.hpp"
#include "io/tokenizer/merges.hpp"
#include "io/tokenizer/pattern.hpp"
#include "io/unicode.hpp"

namespace tessera::detail {

using Ids = std::vector<std::int32_t>;

/// No UTF-8 has this byte. Within an added token's spelling it keeps that from being found, and it is then dropped.
inline constexpr char token_guard = '\xFF';

struct SplitStage {
  std::optional<Pattern> pattern{};
  bool keeps_matches = true, keeps_rest = true;
  bool adds_space = false;  ///< Before a piece that does not start with one.
};

struct TokenizerParts {
  struct Token {
    std::string bytes;
    bool special = false;
  };

  std::string origin;
  std::vector<Token> tokens;  ///< By id. One that is not used has no bytes.
  AddedTokens before_normalizing, after_normalizing;
  std::vector<NormalForm> normal_forms;
  std::vector<SplitStage> stages;
  std::array<std::int32_t, 256> byte_ids{};  ///< -1 for a byte that the vocabulary lacks, and that is dropped.
  Merges merges;
  Ids prefix, suffix;                        ///< Around a whole text.
  std::map<std::string, std::string> named;  ///< Such as "eos_token".
  std::optional<std::int32_t> end_id;
  bool is_bytes = false;

  /// Most words are one token, but merging need not arrive at it. Whether it does is found out at the first use.
  enum class Reach : std::uint8_t { unknown, reached, missed };
  std::unordered_map<std::string_view, std::int32_t> words;
  mutable std::vector<std::atomic<Reach>> reach;

  std::string normalize(std::string_view text) const;
  /// Appends the ids of UTF-8 text, which may have guards, without `prefix` and `suffix`.
  void encode(std::string_view text, bool special_tokens, Ids& ids) const;

 private:
  void encode_piece(std::string_view text, std::size_t stage, Ids& ids) const;
  void encode_word(std::string_view word, Ids& ids) const;
};

std::shared_ptr<const TokenizerParts> read_tokenizer(const std::filesystem::path& file);

}  // namespace tessera::detail
