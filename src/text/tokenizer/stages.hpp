#pragma once
// What happens to a text between its added tokens and its words: normalizers, and then pre-tokenizers.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "text/tokenizer/pattern.hpp"
#include "text/unicode.hpp"

namespace tessera::detail {

/// A byte that is never valid UTF-8. Put inside an added token's spelling, it prevents a match, and is then dropped.
inline constexpr char token_guard = '\xFF';

/// How SentencePiece spells a space.
inline constexpr std::string_view space_mark = "\xE2\x96\x81";

/// `text` with each `from`, which must not be empty, replaced by `to`.
std::string with_replaced(std::string_view text, std::string_view from, std::string_view to);

/// A normal form; or a replacement of `literal` or `pattern` by `content`; or else `content` before the text.
struct Normalizer {
  std::optional<NormalForm> form{};
  std::string literal{};
  std::optional<Pattern> pattern{};
  std::string content{};

  /// `text` may contain `token_guard` bytes.
  std::string apply(std::string_view text) const;
};

/// Spells spaces as `space`, puts one before a piece that does not start with one, and splits at `pattern`.
struct SplitStage {
  enum class Prefix : std::uint8_t { never, first, always };
  enum class Matches : std::uint8_t { isolated, removed, merged_with_previous, merged_with_next };

  std::string space = " ";
  Prefix prefix = Prefix::never;  ///< `first` leaves out pieces that follow another, or an added token.
  std::optional<Pattern> pattern{};
  Matches matches = Matches::isolated;
  bool inverts = false;       ///< Whether the text between the pattern's matches counts as the matches.
  bool keeps_spaces = false;  ///< Leaves spaces as they are, for a model that spells them itself.

  using Take = std::function<void(std::string_view piece, bool is_first)>;
  void apply(std::string_view text, bool is_first, const Take& take) const;

 private:
  void split(std::string_view text, bool is_first, const Take& take) const;
};

}  // namespace tessera::detail
