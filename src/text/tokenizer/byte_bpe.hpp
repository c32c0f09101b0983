#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <unordered_map>

#include "text/tokenizer/merges.hpp"
#include "text/tokenizer/word_model.hpp"

namespace tessera::detail {

/// The bytes that a byte-level vocabulary means by a spelling. Nothing if it is not spelled in bytes, which an added
/// token in the vocabulary need not be.
std::optional<std::string> byte_level_bytes(std::string_view spelling);

/// Byte-level BPE, as in GPT-2: a word starts as its bytes. A byte that the vocabulary lacks is dropped.
class ByteBpe final : public WordModel {
 public:
  /// With `ignores_merges`, a word that is a token is that token, whatever the merges would make of it.
  ByteBpe(const std::vector<std::pair<std::string, std::int32_t>>& tokens, Merges merges, bool ignores_merges);

  bool has_all_bytes() const;
  void encode(std::string_view word, Ids& ids) const override;

 private:
  /// Whether merging a token's own bytes yields that token, which it need not. It is found out at the first use.
  enum class Reach : std::uint8_t { unknown, reached, missed };
  struct Word {
    std::int32_t id = 0;
    mutable std::atomic<Reach> reach = Reach::unknown;
  };
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard library's name.
  };

  std::array<std::int32_t, 256> byte_ids_{};
  Merges merges_;
  std::unordered_map<std::string, Word, TextHash, std::equal_to<>> words_;
};

}  // namespace tessera::detail
