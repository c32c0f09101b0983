#pragma once
// The stages from text to ids: added tokens, normalizers, splitting into words, and the model of a word.

#include <filesystem>
#include <map>
#include <memory>
#include <unordered_map>

#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/stages.hpp"
#include "text/tokenizer/word_model.hpp"

namespace tessera::detail {

struct TokenizerParts {
  struct Token {
    std::string bytes;  ///< The token's text when decoded: a space for `▁`, and one byte for `<0x0A>`.
    bool special = false;
  };

  std::string origin;
  std::vector<Token> tokens;  ///< By id. An unused id has no bytes.
  AddedTokens before_normalizing;
  AddedTokens after_normalizing;  ///< As `normalize` spells them, for finding the places that need guards.
  AddedTokens after_replacing;    ///< The same tokens as `apply_normalizers` spells them.
  std::vector<Normalizer> normalizers;
  std::vector<SplitStage> stages;
  std::unique_ptr<const WordModel> model;
  /// The spellings of added tokens that the model could make out of text in which they must stay text.
  std::unordered_map<std::int32_t, std::string> reserved;
  Ids prefix, suffix;                        ///< The ids around a whole text, such as BOS and EOS.
  std::map<std::string, std::string> named;  ///< Tokens by role, such as "eos_token".
  std::optional<std::int32_t> end_id;
  bool strips_first_space = false;  ///< Whether decoding takes back the space that encoding puts before a text.
  bool is_bytes = false;

  /// Applies the Unicode normal forms alone. Doing so before `encode` changes no id.
  std::string normalize(std::string_view text) const;
  std::string apply_normalizers(std::string_view text) const;
  /// Appends the ids of UTF-8 text, which may have guards, without `prefix` and `suffix`.
  void encode(std::string_view text, bool special_tokens, Ids& ids) const;

 private:
  void encode_piece(std::string_view text, bool is_first, std::size_t stage, Ids& ids) const;
  void encode_word(std::string_view word, Ids& ids) const;
};

/// Reads a `tokenizer.json`.
std::shared_ptr<const TokenizerParts> read_tokenizer(const std::filesystem::path& file);

}  // namespace tessera::detail
