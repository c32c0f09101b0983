#pragma once
// What the files beside a tokenizer say of it, read as transformers reads them.

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/json.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/stages.hpp"

namespace tessera::detail {

inline bool is_set(const Json& flag, bool otherwise = false) { return flag ? flag.text == "true" : otherwise; }

/// An added token as a file lists it. Its id is -1 if the file gives none.
struct ListedToken {
  AddedToken token;
  bool normalized = false;

  static ListedToken read(const Json& entry, const std::string& origin);
};

struct TokenizerSettings {
  /// transformers gives these classes a pipeline of their own, whatever the tokenizer's file has.
  enum class Class : std::uint8_t { other, llama, gemma };

  Class tokenizer_class = Class::other;
  bool has_config = false;  ///< Whether there is a `tokenizer_config.json`.
  std::vector<ListedToken> added;
  std::map<std::string, std::string> named;          ///< Tokens by role, such as "eos_token". A null one is empty.
  std::map<std::string, std::string> default_named;  ///< The class's defaults, used if the vocabulary has them.
  std::vector<std::string> extra_special;
  bool adds_bos = false, adds_eos = false, adds_prefix_space = true;
  std::optional<bool> legacy;  ///< Whether a space goes after each added token too.

  static TokenizerSettings read(const std::filesystem::path& folder);

  /// Where Llama's class puts a space.
  SplitStage::Prefix llama_prefix() const;
};

/// A `tokenizer_config.json` with which the folder's tokenizer gives the same ids, here and in transformers, beside
/// another model's config. Empty if the folder's own file already does.
std::optional<std::string> portable_tokenizer_config(const std::filesystem::path& folder, bool is_sentencepiece);

}  // namespace tessera::detail
