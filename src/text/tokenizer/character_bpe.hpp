#pragma once

#include <array>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "text/tokenizer/merges.hpp"
#include "text/tokenizer/word_model.hpp"

namespace tessera::detail {

/// The byte that a token such as `<0x0A>` stands for.
std::optional<char> fallback_byte(std::string_view spelling);

/// BPE of the SentencePiece kind: a word starts as its characters.
class CharacterBpe final : public WordModel {
 public:
  struct Options {
    bool byte_fallback = false;  ///< Whether a character that the vocabulary lacks becomes tokens of its bytes.
    std::optional<std::int32_t> unknown{};  ///< The id of such a character otherwise. If unset, it is dropped.
    bool fuses_unknowns = false;
    bool ignores_merges = false;  ///< Whether a word in the vocabulary skips merging.
  };

  CharacterBpe(const std::unordered_map<std::string_view, std::int32_t>& vocabulary, Merges merges, Options options);

  void encode(std::string_view word, Ids& ids) const override;

 private:
  /// The first and the last character of a token's spelling.
  struct Edges {
    std::int32_t first = -1, last = -1;
  };

  std::uint64_t joint(std::int32_t left, std::int32_t right) const;

  Options options_;
  Merges merges_;
  std::unordered_map<std::int32_t, std::int32_t> character_ids_;
  std::array<std::int32_t, 256> byte_ids_{};
  std::unordered_map<std::string, std::int32_t> whole_words_;
  std::vector<Edges> edges_;
  /// The pairs of characters that some merge joins. No token spans any other pair, so a text is merged in short runs.
  std::unordered_set<std::uint64_t> joints_;
};

}  // namespace tessera::detail
